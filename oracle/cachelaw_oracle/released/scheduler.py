from cachelaw_oracle.contracts.scheduler import *  # noqa: F403
