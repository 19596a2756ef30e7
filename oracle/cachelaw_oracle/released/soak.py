from cachelaw_oracle.concurrency.soak import *  # noqa: F403
