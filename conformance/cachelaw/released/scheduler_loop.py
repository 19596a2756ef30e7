from cachelaw.adapters.scheduler_loop import *  # noqa: F403
