from cachelaw_oracle.contracts.prefix import *  # noqa: F403
