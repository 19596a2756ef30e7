"""What is wrong with a slot that a request reads. Each contract says which of its laws that is."""

from typing import Literal, NamedTuple

from cachelaw_spec.kv.groups import Group
from cachelaw_spec.kv.identity import differences
from cachelaw_spec.kv.memory import Slot


class Fault(NamedTuple):
    kind: Literal["unwritten", "other prefix", "before reset", "draft", "other continuation"]
    parts: frozenset[str] = frozenset()
    """For another prefix: the parts of the identity that differ, and "group" if that does."""


def diagnose(found: Slot | None, wanted: Slot, group: Group) -> Fault | None:
    """The gravest reason why `found` cannot serve a reader who would have computed `wanted`."""
    if found is None:
        return Fault("unwritten")
    if found.prefix != wanted.prefix or found.group != wanted.group:
        other_group = {"group"} if found.group != wanted.group else set()
        if parts := differences(found.prefix, wanted.prefix) | other_group:
            return Fault("other prefix", parts)
    if found.before_reset:
        return Fault("before reset")
    if found.draft:
        return Fault("draft")
    if found.draft_prefix and wanted.draft_prefix:
        # If the writer's text ended too soon, its model went on with a token that nobody knows.
        complete = len(found.draft_prefix.tokens) == group.depends_on(len(found.prefix.tokens))
        if not complete or differences(found.draft_prefix, wanted.draft_prefix):
            return Fault("other continuation")
    return None
