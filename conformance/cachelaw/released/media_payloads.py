from cachelaw.adapters.media_payloads import *  # noqa: F403
