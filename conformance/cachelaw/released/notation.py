from cachelaw.formats.notation import *  # noqa: F403
