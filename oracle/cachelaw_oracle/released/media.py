from cachelaw_oracle.contracts.media import *  # noqa: F403
