from cachelaw_oracle.explore.explorer import *  # noqa: F403
