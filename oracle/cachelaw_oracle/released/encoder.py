from cachelaw_oracle.contracts.encoder import *  # noqa: F403
