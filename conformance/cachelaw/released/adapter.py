from cachelaw.adapters.adapter import *  # noqa: F403
