from cachelaw.adapters.objects import *  # noqa: F403
