"""Prompts from tiny alphabets, and variants: an earlier prompt with one thing changed."""

from collections.abc import Callable
from dataclasses import replace

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts.prefix.plans import longest_prompt
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.prefix import PLACEHOLDER, Lora, Media, Prompt

TOKENS = (PLACEHOLDER, 1, 2)

# Salts, adapter names, paths and media identifiers all come from here, so that a key which mixes
# fields up will collide. There are names that join up alike ("a" + "ba", "ab" + "a"), one that
# reads as an adapter id, one that differs only in case, and two that differ only in the middle.
NAMES = ("a", "b", "ab", "ba", "1", "A", "0123456789abcdef-x-0123", "0123456789abcdef-y-0123")
COMMON_NAMES = NAMES + NAMES[:2] * 4


def tokens(draw: DrawFn, count: int) -> tuple[int, ...]:
    """Four tokens to a draw."""
    numbers = [pick(draw, range(3**4)) for _ in range(0, count, 4)]
    return tuple(TOKENS[numbers[i // 4] // 3 ** (i % 4) % 3] for i in range(count))


def length(draw: DrawFn, plan: Plan) -> int:
    """Up to four blocks or the whole pool, and mostly at or beside a block boundary."""
    size, pool = plan.config.block_size, plan.config.num_blocks
    blocks = pick(draw, (1, 1, 1, 2, 2, 2, 3, 4, min(pool, 8)))
    wanted = blocks * size + pick(draw, (1, 1, 0, 0, -1, size // 2))
    return max(1, min(wanted, longest_prompt(plan.config)))


def fresh(draw: DrawFn, plan: Plan, full_blocks: int | None = None) -> Prompt:
    """A new prompt. If `full_blocks` is given, the block after those lacks just one token."""
    count = length(draw, plan)
    if full_blocks is not None:
        count = max(1, (full_blocks + 1) * plan.config.block_size - 1)
    if "embeds" in plan.features and one_in(draw, 2):
        prompt = Prompt((PLACEHOLDER,) * count, embeds=tokens(draw, count))
    else:
        prompt = Prompt(tokens(draw, count))
        if "media" in plan.features and one_in(draw, 3):
            prompt = _crowd_a_block(draw, plan, prompt)
        elif "media" in plan.features:
            for _ in range(pick(draw, (0, 1, 1, 2))):
                prompt = _add_media(draw, plan, prompt)
    if "salt" in plan.features and one_in(draw, 2):
        prompt = _change_salt(draw, plan, prompt)
    if "lora" in plan.features and one_in(draw, 2):
        prompt = replace(prompt, lora=_lora(draw))
    return prompt


def variant(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """The prompt with one change, in a feature that this history uses if there is one."""
    changes: list[Change] = [_change_token, _move_tokens]
    if plan.config.lookahead:
        changes += [_change_lookahead] * 2
    if "salt" in plan.features:
        changes += [_change_salt] * 2
    if "lora" in plan.features:
        changes += [_change_lora] * 3
    if "media" in plan.features and not prompt.embeds:
        changes += [_add_media] + [_change_media, _move_media] * 2 * len(prompt.media)
    if "embeds" in plan.features and not prompt.media:
        changes += [_change_embeds] * 3
    if len(plan.features & {"salt", "lora", "media"}) > 1:
        changes += [_move_name] * 3
    return tidy(pick(draw, changes)(draw, plan, prompt))


def resized(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """The start of the prompt, or the prompt and more: the next turn of a conversation."""
    count = length(draw, plan)
    if one_in(draw, 2):
        count = min(len(prompt.tokens) + pick(draw, (1, 1, 2, count)), plan.config.pool_tokens)
    more = tokens(draw, max(0, count - len(prompt.tokens)))
    embeds = (prompt.embeds + more)[:count] if prompt.embeds else ()
    return tidy(replace(prompt, tokens=(prompt.tokens + more)[:count], embeds=embeds))


def tidy(prompt: Prompt) -> Prompt:
    """Make a prompt valid: drop media that do not fit, and put placeholders where they belong."""
    count = len(prompt.tokens)
    if prompt.embeds:
        embeds = (prompt.embeds + prompt.tokens[len(prompt.embeds) :])[:count]
        return replace(prompt, tokens=(PLACEHOLDER,) * count, media=(), embeds=embeds)
    media, text, end = [], list(prompt.tokens), 0
    for item in sorted(prompt.media, key=lambda item: item.offset):
        if end <= item.offset <= count - item.length:
            media.append(item)
            end = item.offset + item.length
            text[item.offset : end] = [PLACEHOLDER] * item.length
    return replace(prompt, tokens=tuple(text), media=tuple(media))


Change = Callable[[DrawFn, Plan, Prompt], Prompt]


def _with_item(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])


def _change_token(draw: DrawFn, _plan: Plan, prompt: Prompt) -> Prompt:
    """In a low bit or a high one, which a narrow key would drop."""
    index = pick(draw, range(len(prompt.tokens)))
    token = prompt.tokens[index] ^ pick(draw, (1, 1, 2, 1 << 8, 1 << 16, 1 << 30))
    return replace(prompt, tokens=_with_item(prompt.tokens, index, token))


def _change_lookahead(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """The token or row that a block looks ahead to."""
    size, values = plan.config.block_size, prompt.embeds or prompt.tokens
    index = pick(draw, range(size + plan.config.lookahead - 1, len(values), size) or (0,))
    changed = _with_item(values, index, values[index] ^ 1)
    return replace(prompt, embeds=changed) if prompt.embeds else replace(prompt, tokens=changed)


def _move_tokens(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """The same tokens, or the same blocks, in other places."""
    size, text = plan.config.block_size, prompt.tokens
    swapped = (*text[1:2], *text[:1], *text[2:])
    return replace(prompt, tokens=pick(draw, (swapped, text[size:] + text[:size])))


def _change_salt(draw: DrawFn, _plan: Plan, prompt: Prompt) -> Prompt:
    return replace(prompt, salt=_other_name(draw, prompt.salt, optional=True))


def _other_name(draw: DrawFn, name: str | None, *, optional: bool = False) -> str | None:
    """Another name, often the one that is hardest to tell from this."""
    lookalikes = {"a": "A", "A": "a", "ab": "ba", "ba": "ab", NAMES[-1]: NAMES[-2]}
    lookalikes[NAMES[-2]] = NAMES[-1]
    if name in lookalikes and one_in(draw, 2):
        return lookalikes[name]
    options = [*COMMON_NAMES, *[None] * 6 * optional]
    return pick(draw, [other for other in options if other != name])


def _lora(draw: DrawFn) -> Lora:
    return Lora(pick(draw, COMMON_NAMES), pick(draw, (1, 2, 3)), pick(draw, COMMON_NAMES))


def _change_lora(draw: DrawFn, _plan: Plan, prompt: Prompt) -> Prompt:
    if (old := prompt.lora) is None:
        return replace(prompt, lora=_lora(draw))
    name, path = _other_name(draw, old.name) or "", _other_name(draw, old.path) or ""
    number, joined = old.id % 3 + 1, old.name + old.path
    cut = pick(draw, range(1, len(joined)))
    options = (
        None,
        Lora(old.name, number, path),  # Other weights under the same name.
        Lora(old.name, number, path),
        Lora(name, number, path),
        Lora(joined[:cut], number, joined[cut:]),
        pick(draw, (replace(old, name=name), replace(old, id=number), replace(old, path=path))),
    )
    return replace(prompt, lora=pick(draw, options))


def _media(plan: Plan, identifier: str, offset: int) -> Media:
    """An identifier always stands for one length, which the names that look alike share."""
    size = plan.config.block_size
    length = 2 if identifier == "1" else {1: 1, 2: size + 1}.get(len(identifier), size)
    return Media(identifier, offset, length)


def _add_media(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    item = _media(plan, pick(draw, COMMON_NAMES), 0)
    offset = pick(draw, range(max(1, len(prompt.tokens) - item.length + 1)))
    # Spare placeholders beside an item let it move while the tokens stay the same.
    spare = range(offset - pick(draw, (0, 1)), offset + item.length + pick(draw, (0, 1)))
    text = tuple(PLACEHOLDER if i in spare else token for i, token in enumerate(prompt.tokens))
    return tidy(replace(prompt, tokens=text, media=(*prompt.media, replace(item, offset=offset))))


def _crowd_a_block(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """Several short items side by side, in the last block or the one before."""
    size = plan.config.block_size
    start = max(0, (len(prompt.tokens) - 1) // size - pick(draw, (0, 0, 1))) * size
    offsets = range(start, start + pick(draw, (2, 2, 3)))
    return tidy(replace(prompt, media=tuple(_media(plan, pick(draw, "ab"), at) for at in offsets)))


def _change_media(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """Another item in the place of one, or none."""
    old = pick(draw, prompt.media)
    identifier = _other_name(draw, old.identifier, optional=True)
    new = [_media(plan, identifier, old.offset)] if identifier else []
    return replace(prompt, media=(*(item for item in prompt.media if item != old), *new))


def _move_media(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """One item shifted, or two in each other's places."""
    one, other = pick(draw, prompt.media), pick(draw, prompt.media)
    moved = {one: other.offset, other: one.offset}
    if one == other:
        moved = {one: one.offset + pick(draw, (1, -1, 1, -1, plan.config.block_size))}
    media = tuple(replace(item, offset=moved.get(item, item.offset)) for item in prompt.media)
    return replace(prompt, media=media)


def _change_embeds(draw: DrawFn, _plan: Plan, prompt: Prompt) -> Prompt:
    """One row changed, or the same numbers as tokens instead of rows and the other way round."""
    if not prompt.embeds:
        return replace(prompt, embeds=tuple(token % 3 for token in prompt.tokens))
    if one_in(draw, 3):
        return replace(prompt, tokens=pick(draw, (prompt.tokens, prompt.embeds)), embeds=())
    index = pick(draw, range(len(prompt.embeds)))
    return replace(prompt, embeds=_with_item(prompt.embeds, index, prompt.embeds[index] ^ 1))


def _move_name(draw: DrawFn, plan: Plan, prompt: Prompt) -> Prompt:
    """The same value in another field."""
    sources: list[tuple[str, Prompt]] = []
    if prompt.salt:
        sources.append((prompt.salt, replace(prompt, salt=None)))
    if lora := prompt.lora:
        names = (lora.name, lora.name, lora.path, str(lora.id))
        sources += [(name, replace(prompt, lora=None)) for name in names]
    if prompt.media:
        sources.append((prompt.media[0].identifier, replace(prompt, media=prompt.media[1:])))
    if not sources:
        return _change_token(draw, plan, prompt)
    name, rest = pick(draw, sources)
    targets = {
        "salt": replace(rest, salt=name),
        "lora": replace(rest, lora=Lora(name, 1, pick(draw, (name, "a")))),
        "media": replace(rest, media=(_media(plan, name, 0), *rest.media)),
    }
    options = [new for field, new in targets.items() if field in plan.features and new != prompt]
    return pick(draw, options or [rest])
