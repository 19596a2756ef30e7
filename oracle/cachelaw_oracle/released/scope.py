from cachelaw_oracle.explore.scope import *  # noqa: F403
