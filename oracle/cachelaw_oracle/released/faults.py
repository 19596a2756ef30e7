from cachelaw_oracle.concurrency.faults import *  # noqa: F403
