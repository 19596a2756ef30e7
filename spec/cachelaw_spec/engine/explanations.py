"""Why a token is wrong: which layer and position held whose KV.

The exact model reports what it read, without knowing for whom. But every number is a hash, so the
numbers lead from a wrong token to the pass that gave it, and from there to the first that was
wrong. And a number that is wrong here is often right for some other text, which tells whose it is.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from cachelaw_spec.engine.operations import Read
from cachelaw_spec.engine.state import Request, State
from cachelaw_spec.kv import Prompt, differences, exact, followed_by, prefix_of


class Explanation(NamedTuple):
    cause: str
    reason: str


class Owner(NamedTuple):
    """A place where a number is the right KV."""

    request: str
    prefix: Prompt
    layer: int
    weights: int

    def seen_from(self, layer: int) -> str:
        other_layer = f" in layer {self.layer}" if self.layer != layer else ""
        return f"{self.request}'s position {len(self.prefix.tokens) - 1}{other_layer}"


def explain(state: State, request: Request, text: Prompt, token: int) -> Explanation:
    """For a `token` that wrongly follows a request's `text`. An older pass may match by chance."""
    search, position = _Search(state, text), len(text.tokens) - 1
    if not search.reads:
        return Explanation("wrong token", "the model has reported no reads")
    last = len(state.traits.layers) - 1
    older = sum(is_well_formed(each, search.layers) for each in state.reads[: request.reads_before])
    for read in search.passes(last, position, before=len(search.reads)):
        if read >= older and exact.sample(search.output(read, position)) == token:
            return search.first_wrong(read, position)
    reason = f"no forward pass gave that after position {position}"
    return Explanation("not the model's token", reason)


def owners(state: State) -> dict[int, Owner]:
    """Whose each number is, among all that the requests so far could have computed."""
    found, layers = {}, state.traits.layers
    for weights, (name, request) in product(state.versions, reversed(state.requests.items())):
        told = followed_by(request.send.prompt, request.answers[0].tokens)
        rest = request.send.max_tokens - len(request.answers[0].tokens)
        text = followed_by(told, exact.answer(layers, told, rest, weights))
        for layer, kv in enumerate(exact.Forward(layers, text, weights).kv):
            for length, number in enumerate(kv, 1):
                found[number] = Owner(name, prefix_of(text, length), layer, weights)
    return found


def is_well_formed(read: Read, layers: tuple[exact.Layer, ...]) -> bool:
    if not 0 <= read.layer < len(layers) or read.start < 0 or not read.inputs:
        return False
    fits = all(abs(number) < 2**63 for number in read.slots)
    return fits and -1 <= read.first <= layers[read.layer].first_read(read.start)


class _Search:
    """Walks back through the reads. A read is known by its index, since earlier ones feed it."""

    def __init__(self, state: State, text: Prompt) -> None:
        self.state, self.text, self.layers = state, text, state.traits.layers
        self.reads = [read for read in state.reads if is_well_formed(read, self.layers)]
        self.right = exact.Forward(self.layers, text, state.versions[-1])
        self.owners = owners(state)

    def passes(self, layer: int, position: int, before: int) -> Iterator[int]:
        """The reads in which a layer computed a position, the latest first."""
        for index in reversed(range(before)):
            read = self.reads[index]
            if read.layer == layer and read.start <= position < read.end:
                yield index

    def output(self, index: int, position: int) -> int:
        return self.reads[index].output(self.layers[self.reads[index].layer], position)

    def writers(self, layer: int, position: int, number: int, before: int) -> Iterator[int]:
        for index in self.passes(layer, position, before):
            if self.reads[index].slots[position - self.reads[index].first] == number:
                yield index

    def first_wrong(self, index: int, last: int) -> Explanation:
        """The origin of the first wrong number in a read, up to position `last`."""
        read = self.reads[index]
        for position, found in zip(range(read.first, last + 1), read.slots, strict=False):
            if position >= read.start:
                hidden = read.inputs[position - read.start]
                if hidden != self.right.inputs[read.layer][position]:
                    return self.wrong_input(index, position, hidden)
            wanted = self.right.kv[read.layer][position] if position >= 0 else exact.EMPTY_STATE
            if found != wanted:
                writer = next(self.writers(read.layer, position, found, before=index), None)
                if found not in self.owners and writer is not None:
                    return self.first_wrong(writer, position)  # It was already wrong when written.
                return self.wrong_slot(read, position, found, wanted)
        return Explanation("wrong token", "the model's report does not say why")

    def wrong_input(self, index: int, position: int, hidden: int) -> Explanation:
        if layer := self.reads[index].layer:
            for below in self.passes(layer - 1, position, before=index):
                if self.output(below, position) == hidden:
                    return self.first_wrong(below, position)
            reason = f"layer {layer} did not get the output of layer {layer - 1} at {position}"
            return Explanation("wrong input to a layer", reason)
        what = self.misfed(position, hidden)
        return Explanation(f"computed from another {what[0]}", f"position {position} {what[1]}")

    def misfed(self, position: int, hidden: int) -> tuple[str, str]:
        """Which one ingredient of the first layer's input was another, and what it was."""
        adapter, weights = self.right.adapter, self.right.weights
        symbol = exact.symbols(self.text, weights)[position]
        for version in self.state.versions:
            old_symbol = exact.symbols(self.text, version)[position]
            if hidden == exact.embed(old_symbol, position, adapter, version):
                return "version of the weights", f"was computed with the weights {version}"
            if hidden == exact.embed(old_symbol, position, adapter, weights):
                return "version of the weights", f"has an image encoded with the weights {version}"
        for lora in (None, *self.state.adapters):
            if hidden == exact.embed(symbol, position, exact.adapter_number(lora), weights):
                used = f"the adapter at {lora.path!r}" if lora else "no adapter"
                return "adapter", f"was computed with {used}"
        for place in range(self.state.config.max_length + 1):
            if hidden == exact.embed(symbol, place, adapter, weights):
                return "position", f"was computed as position {place}"
        is_text = symbol == self.text.tokens[position]
        for token in range(exact.VOCABULARY):
            if hidden == exact.embed(token, position, adapter, weights):
                return "token" if is_text else "image", f"was computed from the token {token}"
        return "input" if is_text else "image", "was not computed from its own input"

    def wrong_slot(self, read: Read, position: int, found: int, wanted: int) -> Explanation:
        """What a slot's last tenant left there is chance, so it is a cause only if it explains."""
        kind, owner = self.layers[read.layer].kind, self.owners.get(found)
        thing = {"full": "KV", "state": "state"}.get(kind, f"{kind} KV")
        whose = f"the {thing} of {owner.seen_from(read.layer)}" if owner else f"nobody's {thing}"
        held = "zeros" if found == 0 else whose
        reason = f"at position {position}, layer {read.layer} read {held}"
        if position < 0:
            return Explanation("state not cleared", f"layer {read.layer} began with {held}")
        if owner and owner.layer == read.layer:
            parts = set(differences(owner.prefix, prefix_of(self.text, position + 1))) - {"salt"}
            parts |= {"weights"} if owner.weights != self.right.weights else set()
            if "tokens" not in parts:
                other = ", ".join(sorted(parts))
                return Explanation(f"{thing} of other {other}", f"{reason}, with other {other}")
        if position >= read.start:
            return Explanation(f"new {thing} is not read back", reason)
        if any(True for _ in self.writers(read.layer, position, wanted, len(self.reads))):
            return Explanation(f"{thing} lost or misplaced", reason)
        return Explanation(
            f"{thing} never computed", f"{reason}, and no pass had computed the right one"
        )
