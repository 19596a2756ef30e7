"""The configurations in which SGLang's cache is checked."""

from dataclasses import dataclass

from cachelaw_spec.prefix import Traits

MAX_RUNNING = 256
"""The rows of the request pool. A generated history runs far fewer requests at once."""


@dataclass(frozen=True)
class Setup:
    name: str
    traits: Traits
    profile: str | None
    core: str
    policy: str = "lru"
    causal_media: bool = False
    """As for Qwen2.5-VL or Pixtral: a media item enters the key only from its own position on."""
