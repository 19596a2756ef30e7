from cachelaw_oracle.concurrency.payloads import *  # noqa: F403
