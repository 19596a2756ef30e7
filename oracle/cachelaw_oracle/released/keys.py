from cachelaw_oracle.contracts.keys import *  # noqa: F403
