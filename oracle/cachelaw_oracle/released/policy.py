from cachelaw_oracle.contracts.policy import *  # noqa: F403
