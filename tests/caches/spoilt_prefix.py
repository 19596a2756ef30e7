"""Our own cache with one fault each: in its host tier, its tensors or the objects it keeps."""

from dataclasses import replace

from cachelaw import Adapter
from cachelaw.engines.reference.prefix import TRAITS, ReferencePrefix
from cachelaw.engines.reference_torch import prefix as with_torch
from cachelaw_impl.prefix import Allocation

SPOILT = {}


def breaks(law, cause=None):
    def register(cache_class):
        real = issubclass(cache_class, with_torch.ReferenceTensors)
        traits = with_torch.ADAPTERS[0].traits if real else TRAITS
        SPOILT[Adapter("prefix", cache_class, traits=traits)] = (f"prefix.{law}", cause)
        return cache_class

    return register


class WaitsOnlyFor(ReferencePrefix):
    """The forward pass waits for the last copy of one kind, and so for none after it."""

    kinds = ()

    def outcome(self, **answer):
        outcome = super().outcome(**answer)
        self.kinds += tuple(copy.kind for copy in outcome.copies)
        return outcome

    def commit(self, operation):
        kinds, self.kinds = (self.awaited, *self.kinds), ()
        return replace(super().commit(operation), copies_in_flight=kinds[::-1].index(self.awaited))


@breaks("copies-land-first", "used before its copy arrives")
class DoesNotWaitForLoads(WaitsOnlyFor):
    awaited = "offload"


@breaks("copies-land-first", "overwritten before its copy leaves")
class DoesNotWaitForOffloads(WaitsOnlyFor):
    awaited = "load"


@breaks("hit-is-sound")
class LoadsBeforeItOffloads(ReferencePrefix):
    def transfers(self):
        return sorted(super().transfers(), key=lambda transfer: transfer.to_host)


@breaks("reset-is-total")
class ResetSparesTheHost(ReferencePrefix):
    def reset(self, operation):
        if self.cache._host:
            self.cache._host.clear = lambda: None
        return super().reset(operation)


@breaks("hit-is-longest")
class NeverLooksAtTheHost(ReferencePrefix):
    def admit(self, operation):
        if self.cache._host:
            self.cache._host.complete = lambda *arguments: None
        return super().admit(operation)


@breaks("hit-is-sound", "stored bytes differ")
class OffloadsOnlyTheFirstLayer(with_torch.ReferenceTensors):
    def transfers(self):
        transfers = super().transfers()
        for chunk in self.pool._host.chunks:
            chunk[:, 1:] = 0
        return transfers


@breaks("hit-is-sound", "stored bytes differ")
class KeepsTheDeviceTableOfAPreemptedRequest(with_torch.ReferenceTensors):
    def preempt(self, operation):
        name = operation.request
        table = self.cache.block_table(name)
        outcome = super().preempt(operation)
        tables, add = self.tables[0], self.tables[0].add
        tables.add = lambda n, new: add(n, [*table, *new[len(table) :]] if n == name else new)
        return outcome


@breaks("finished-request-is-freed")
class RequestInACycle(ReferencePrefix):
    def started(self, name, allocation):
        if allocation and (state := self.cache._running[name]).marked:
            state.marks = state.marks | {-1: state}
        return super().started(name, allocation)


@breaks("bookkeeping-is-bounded")
class RemembersEveryRequest(ReferencePrefix):
    def admit(self, operation):
        vars(self.cache).setdefault("seen", []).append(operation.request)
        return super().admit(operation)


@breaks("decoding-makes-no-garbage")
class MakesAnEmptyResultEachTime(ReferencePrefix):
    def grow(self, call, *arguments):
        return super().grow(lambda: (result := call(*arguments)) and Allocation(*result))
