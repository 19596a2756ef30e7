"""The identity of a prefix: what KV depends on, and so when two requests may share it.

A model computes a token's KV from that token and all before it. Tokens are not the whole input:
a LoRA adapter changes the weights, and an image or an embedding stands behind placeholder tokens
that all look alike. A salt changes no number, but a tenant who sets one must share with no other.
"""

import zlib
from dataclasses import dataclass

PLACEHOLDER = 0
"""The token under a media item or an embedding. It may also occur as ordinary text."""


@dataclass(frozen=True)
class Lora:
    """A LoRA adapter. Different weights come with a different id and path; names may repeat."""

    name: str
    id: int
    path: str


@dataclass(frozen=True)
class Media:
    """An image or clip whose embeddings replace `length` placeholder tokens from `offset`."""

    identifier: str
    offset: int
    length: int


@dataclass(frozen=True)
class Prompt:
    """Everything that a request's KV is computed from. A prefix of a prompt is a prompt too."""

    tokens: tuple[int, ...]
    salt: str | None = None
    lora: Lora | None = None
    media: tuple[Media, ...] = ()
    embeds: tuple[int, ...] = ()
    """For a prompt given as embeddings, a number for each token. Equal numbers are equal rows."""


def prefix_of(prompt: Prompt, length: int) -> Prompt:
    """All that the KV of the first `length` positions depends on."""
    media = prompt.media and tuple(item for item in prompt.media if item.offset < length)
    return Prompt(prompt.tokens[:length], prompt.salt, prompt.lora, media, prompt.embeds[:length])


def followed_by(prompt: Prompt, tokens: tuple[int, ...]) -> Prompt:
    """The same request, once it has decoded these tokens."""
    return Prompt(prompt.tokens + tokens, prompt.salt, prompt.lora, prompt.media, prompt.embeds)


def weights_differ(one: Lora | None, other: Lora | None) -> bool:
    """Whether two adapters surely hold different weights.

    Equal adapters must share and these must not. For any other pair, either answer is right.
    """
    if one is None or other is None:
        return one != other
    return one.id != other.id and one.path != other.path


def differences(written: Prompt, wanted: Prompt) -> frozenset[str]:
    """The parts of the identity that forbid serving KV written for one prefix to the other."""
    same_items = [m.identifier for m in written.media] == [m.identifier for m in wanted.media]
    parts = {
        "tokens": written.tokens != wanted.tokens,
        "salt": written.salt != wanted.salt,
        "lora": weights_differ(written.lora, wanted.lora),
        "media": not same_items,
        "media position": same_items and written.media != wanted.media,
        "embeds": written.embeds != wanted.embeds,
    }
    return frozenset(part for part, differs in parts.items() if differs)


def stamp(prefix: Prompt) -> int:
    """32 bits that stand for a prefix's KV, for an adapter to write into real memory."""
    return zlib.crc32(ascii(prefix).encode())


def describe(prompt: Prompt) -> str:
    """A prefix in words, for a violation."""
    parts = [f"tokens {list(prompt.tokens)}"]
    if prompt.salt is not None:
        parts.append(f"salt {prompt.salt!r}")
    if lora := prompt.lora:
        parts.append(f"LoRA {lora.name!r} (id {lora.id}, path {lora.path!r})")
    parts += [f"media {item.identifier!r} at {item.offset}" for item in prompt.media]
    if prompt.embeds:
        parts.append(f"embeds {list(prompt.embeds)}")
    return ", ".join(parts)
