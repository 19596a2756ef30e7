from cachelaw_oracle.contracts.shared import *  # noqa: F403
