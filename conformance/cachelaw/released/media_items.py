from cachelaw.adapters.media_items import *  # noqa: F403
