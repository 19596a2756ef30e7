"""Key functions with one fault each, and right ones that make other choices than ours."""

import json
from dataclasses import replace
from hashlib import sha256

from cachelaw import Adapter
from cachelaw.adapters.media_items import KeyFunction, as_media
from cachelaw_spec.keys import Traits, content_bytes


class Plain(KeyFunction):
    """Right. Each fault below overrides one step of it."""

    def key_of(self, item):
        parts = [item.model, item.modality, item.sample_rate, *item.cuts, self.frames(item.frames)]
        parts += [self.options(json.loads(text)) for text in (item.options, item.decoding)]
        parts += self.content(item) if item.id is None else ["id", self.name(item.id)]
        return sha256(repr(parts).encode()).hexdigest()

    def content(self, item):
        return [item.dtype, item.shape, item.mode, item.palette, item.transparent, self.raw(item)]

    def raw(self, item):
        return content_bytes(item)

    def options(self, options):
        return json.dumps(options, sort_keys=True)

    def frames(self, frames):
        return frames

    def name(self, name):
        return name


class ConvertsPicturesFirst(Plain):
    """Right: it keys what Pillow shows on a white background."""

    def content(self, item):
        if not item.mode:
            return super().content(item)
        picture = as_media(item).convert("RGBA")
        shown = picture.point(lambda _: 255)
        shown.alpha_composite(picture)
        return [shown.size, shown.tobytes()]


class IgnoresIds(Plain):
    """Right, if slow: it always reads the content."""

    def key_of(self, item):
        return super().key_of(replace(item, id=None))


def omits(part, value):
    def key_of(self, item):
        return Plain.key_of(self, replace(item, **{part: value}))

    return type(f"Omits{part.title().replace('_', '')}", (Plain,), {"key_of": key_of})


class OmitsShape(Plain):
    def content(self, item):
        return [part for part in super().content(item) if part is not item.shape]


class OmitsDtype(Plain):
    def content(self, item):
        return super().content(item)[1:]


class ReadsOnlyTheEnds(Plain):
    def raw(self, item):
        raw = content_bytes(item)
        return raw[:1024], raw[-1024:]


class ReadsTheBuffer(Plain):
    def raw(self, item):
        return content_bytes(item) if item.mode else as_media(item).tobytes(order="A")


class JoinsWithoutLengths(Plain):
    def options(self, options):
        return "".join(
            name + (value if isinstance(value, str) else json.dumps(value, sort_keys=True))
            for name, value in sorted(options.items())
        )


class FlattensWithDots(Plain):
    def options(self, options, path=""):
        return sorted(
            leaf
            for name, value in options.items()
            for leaf in (
                self.options(value, f"{path}{name}.")
                if isinstance(value, dict) and value
                else [f"{path}{name}={json.dumps(value, sort_keys=True)}"]
            )
        )


class SpellsValues(Plain):
    def options(self, options):
        return sorted(
            (name, str(json.loads(Plain.options(self, v)))) for name, v in options.items()
        )


class SortsLists(Plain):
    def options(self, options):
        tidy = {n: sorted(v, key=repr) if isinstance(v, list) else v for n, v in options.items()}
        return super().options(tidy)


class RoundsFloats(Plain):
    def options(self, options):
        return super().options(
            json.loads(json.dumps(options), parse_float=lambda t: round(float(t), 6))
        )


class TurnsIntegersToFloats(Plain):
    def options(self, options):
        return super().options(json.loads(json.dumps(options), parse_int=float))


class KeepsMappingOrder(Plain):
    def options(self, options):
        return json.dumps(options)


class JoinsFrameNumbers(Plain):
    def frames(self, frames):
        return "".join(map(str, frames))


class KeepsTheSpanOfFrames(Plain):
    def frames(self, frames):
        return frames[:1], frames[-1:], len(frames)


class ReadsTheOuterFrames(Plain):
    def raw(self, item):
        is_clip = item.modality == "video" and len(item.shape) == 4
        return as_media(item)[[0, -1]].tobytes() if is_clip else super().raw(item)


class CutsIdsShort(Plain):
    def name(self, name):
        return name[-4:]


class TrustsIdsAsKeys(Plain):
    def key_of(self, item):
        bare = item.options == item.decoding == "{}"
        return item.id if item.id and bare else super().key_of(item)


class CountsItsCalls(Plain):
    def key_of(self, item):
        return super().key_of(item) + str(len(self._last or ""))


class RaisesOnStridedArrays(Plain):
    def raw(self, item):
        if not item.mode:
            Engine().read(as_media(item))
        return super().raw(item)


class Engine:
    def read(self, array):
        return memoryview(array).cast("B")


APART = "keys.results-are-told-apart"
WRONG = {
    OmitsShape: (APART, "differs in shape"),
    OmitsDtype: (APART, "differs in dtype"),
    omits("mode", None): (APART, "differs in mode"),
    omits("palette", ()): (APART, "differs in palette"),
    omits("transparent", None): (APART, "differs in transparent"),
    omits("sample_rate", None): (APART, "differs in sample_rate"),
    omits("cuts", ()): (APART, "differs in cuts"),
    omits("model", ""): (APART, "differs in model"),
    omits("modality", "image"): (APART, "differs in modality"),
    omits("decoding", "{}"): (APART, "differs in values of decoding"),
    ReadsOnlyTheEnds: (APART, "differs in data"),
    ReadsTheBuffer: (APART, "differs in data"),
    JoinsWithoutLengths: (APART, "differs in structure of options"),
    FlattensWithDots: (APART, "differs in structure of options"),
    SpellsValues: (APART, "differs in types of options"),
    SortsLists: (APART, None),
    RoundsFloats: (APART, "differs in values of options"),
    JoinsFrameNumbers: (APART, "differs in frames"),
    KeepsTheSpanOfFrames: (APART, "differs in frames"),
    ReadsTheOuterFrames: (APART, "differs in data"),
    CutsIdsShort: (APART, "differs in id"),
    TrustsIdsAsKeys: ("keys.ids-stay-apart", None),
    CountsItsCalls: ("keys.key-repeats", None),
    KeepsMappingOrder: ("keys.arrangement-is-ignored", "mapping order"),
    TurnsIntegersToFloats: ("keys.types-are-told-apart", None),
    RaisesOnStridedArrays: ("keys.calls-succeed", "key raised TypeError"),
}


def adapter_for(cache):
    return Adapter("keys", cache, traits=Traits(pieces=cache.__name__.lower().endswith("cuts")))
