from cachelaw_oracle.contracts.budget import *  # noqa: F403
