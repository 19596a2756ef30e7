"""What both caches share: the life of a request, the pool, the tree and the events."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Generic, Literal, TypeVar

from cachelaw_impl.prefix.allocation import Allocation
from cachelaw_impl.prefix.batch import DecodeBatch
from cachelaw_impl.prefix.events import EventLog, KVEvent
from cachelaw_impl.prefix.pool import BlockPool
from cachelaw_impl.prefix.request import Request, Tokens, checked, pack_tokens
from cachelaw_impl.prefix.tree import PrefixTree

MAX_BLOCKS = 2**30
NO_ALLOCATIONS: Mapping[Hashable, Allocation] = MappingProxyType({})

State = TypeVar("State", bound=Request)


class UnknownRequestError(LookupError):
    """The request was never admitted, or has been released."""


class CacheBase(ABC, Generic[State]):
    def __init__(
        self,
        num_blocks: int,
        block_size: int,
        vocab_size: int,
        publish: Literal["allocation", "commit"],
        whole_prompt_must_fit: bool,
        events: bool,
        lookahead: int = 0,
    ) -> None:
        self._num_blocks = checked("num_blocks", num_blocks, 1, MAX_BLOCKS)
        self._block_size = checked("block_size", block_size, 1)
        self._vocab_size = checked("vocab_size", vocab_size, 1)
        self._lookahead = checked("lookahead", lookahead, 0)
        if publish not in ("allocation", "commit"):
            raise ValueError(f"publish must be 'allocation' or 'commit', not {publish!r}")
        self._publish_at_once = publish == "allocation"
        self._whole_prompt_must_fit = whole_prompt_must_fit
        shape = self._num_blocks, self._block_size, self._lookahead
        self._pool = BlockPool(self._num_blocks)
        self._tree = PrefixTree(*shape)
        self._events = EventLog(*shape) if events else None
        self._running: dict[Hashable, State] = {}
        self._preempted: dict[Hashable, State] = {}
        self._unpublished: dict[State, None] = {}
        # The tokens of the running requests that are not behind: all that decoding needs.
        self._decoding: dict[Hashable, array[int]] = {}
        self._batch: DecodeBatch | None = None

    @property
    def num_free_blocks(self) -> int:
        """The blocks that no request holds, cached ones included."""
        return self._pool.num_free

    def advance(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Give slots to up to `chunk` more of the request's tokens (None: all)."""
        state = self._find(request)
        if not state.behind:
            raise ValueError(f"every token of request {request!r} already has a slot")
        return self._grow(request, state, left_after(state.behind, chunk), 0)

    def extend(self, request: Hashable, tokens: Tokens, *, drafts: int = 0) -> Allocation | None:
        """Append decoded tokens, and give slots to them and to `drafts` draft tokens.

        The tokens stay even if there is no room, and `advance` asks for their slots again.
        """
        state, packed = self._find_decoding(request), pack_tokens(tokens, self._vocab_size)
        if not packed:
            raise ValueError("extend needs at least one token")
        self._check_length(len(state.tokens) + len(packed) + checked("drafts", drafts, 0))
        self._batch = None
        state.tokens += packed
        state.behind = len(packed)
        return self._grow(request, state, 0, drafts)

    def commit(self) -> None:
        """Say that the forward pass has written every slot given out so far."""
        for state in self._unpublished:
            self._publish(state)
        self._unpublished.clear()

    def preempt(self, request: Hashable) -> None:
        """Take a running request's blocks back, and keep its tokens for `resume`."""
        state = self._find(request)
        self.release(request)
        self._preempted[request] = state

    def release(self, request: Hashable) -> None:
        """End a request, running or preempted. Its full blocks stay cached until evicted."""
        if state := self._running.pop(request, None):
            self._batch = None
            self._decoding.pop(request, None)
            self._unpublished.pop(state, None)
            self._give_back(state)
        elif not self._preempted.pop(request, None):
            self._find(request)

    def reset(self) -> bool:
        """Forget everything cached. False, and no change, while a request is running."""
        if self._running:
            return False
        self._pool.forget_contents()
        self._tree = PrefixTree(self._num_blocks, self._block_size, self._lookahead)
        if self._events:
            self._events.pending.append(KVEvent("cleared"))
        return True

    def take_events(self) -> list[KVEvent]:
        """What has happened to the cached blocks since the last call, if `events` is on."""
        if self._events is None:
            return []
        events, self._events.pending = self._events.pending, []
        return events

    @abstractmethod
    def _grow(self, request: Hashable, state: State, behind: int, drafts: int) -> Allocation | None:
        """Give slots to the drafts, and to all but `behind` of the tokens."""

    @abstractmethod
    def _publish(self, state: State) -> None: ...

    @abstractmethod
    def _give_back(self, state: State) -> None: ...

    def _restart(
        self, request: Hashable, start: Callable[[State], Allocation | None]
    ) -> Allocation | None:
        if request not in self._preempted:
            self._find(request)
            raise ValueError(f"request {request!r} is running, not preempted")
        if allocation := start(self._preempted[request]):
            del self._preempted[request]
        return allocation

    def _pack_prompt(self, request: Hashable, tokens: Tokens) -> "array[int]":
        if request in self._running or request in self._preempted:
            raise ValueError(f"request {request!r} has already been admitted")
        packed = pack_tokens(tokens, self._vocab_size)
        self._check_length(len(packed))
        return packed

    def _pack_step(self, requests: Sequence[Hashable], tokens: Tokens) -> "array[int]":
        packed = pack_tokens(tokens, self._vocab_size)
        if len(packed) != len(requests):
            raise ValueError(
                f"{len(packed)} tokens are not one for each of {len(requests)} requests"
            )
        return packed

    def _find_all_decoding(self, requests: Sequence[Hashable]) -> list[State]:
        if len(set(requests)) < len(requests):
            raise ValueError("a batch has each request once")
        return list(map(self._find_decoding, requests))

    def _find(self, request: Hashable) -> State:
        if state := self._running.get(request):
            return state
        if request in self._preempted:
            raise ValueError(f"request {request!r} is preempted: resume it first")
        raise UnknownRequestError(f"there is no request {request!r}")

    def _find_decoding(self, request: Hashable) -> State:
        if (state := self._find(request)).behind:
            raise ValueError(f"request {request!r} has tokens without slots: advance it first")
        return state

    def _check_length(self, length: int) -> None:
        if not length:
            raise ValueError("a prompt needs at least one token")
        if length > self._num_blocks * self._block_size:
            raise ValueError(
                f"{length} tokens can never fit {self._num_blocks} blocks of {self._block_size}"
            )

    def _evict_for(self, count: int) -> tuple["array[int]", int]:
        """The blocks at the front of the line, and how many of the last were cached until now."""
        taken, cached = self._pool.take(count)
        if cached:
            self._tree.evict(evicted := taken[count - cached :])
            if self._events:
                self._events.removed(evicted)
        return taken, cached

    def _evict_for_one(self) -> int:
        if (block := self._pool.take_one()) < 0:
            block = -block
            self._tree.evict_one(block)
            if self._events:
                self._events.removed((block,))
        return block


def left_after(behind: int, chunk: int | None) -> int:
    return 0 if chunk is None else max(0, behind - checked("chunk", chunk, 1))
