"""The step loop's bookkeeping: who computes what, in which blocks, with which encoder outputs."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count as counter
from operator import attrgetter, index
from typing import cast

from cachelaw_impl.budget import Budget
from cachelaw_impl.budget.limits import at_least
from cachelaw_impl.encoder import EncoderCache
from cachelaw_impl.prefix import MediaItem, PrefixCache, UnknownRequestError
from cachelaw_impl.prefix.request import pack_tokens
from cachelaw_impl.scheduler.plan import Output, Plan, Work
from cachelaw_impl.scheduler.request import Request

_RANK = attrgetter("rank")
_VOCAB_SIZE = 2**31

Blocks = tuple[tuple[int, ...], ...]
"""Some for each KV group."""


class Scheduler:
    """Plans steps within a `budget`, for a worker with blocks 1 to `num_blocks`.

    The worker must perform every plan, in order, and `update` takes their results in that order.
    Several may be in flight: a request then waits for its sample, while the others run ahead.
    `max_chunk` is the most tokens of one request in a step, and `max_loras` the most LoRA adapters.
    `windows` has one for each KV group, as in `PrefixCache`. The scheduler belongs to one thread.
    """

    def __init__(
        self,
        budget: Budget,
        num_blocks: int,
        block_size: int = 16,
        *,
        max_chunk: int | None = None,
        stop_tokens: Collection[int] = (),
        whole_prompt_must_fit: bool = False,
        windows: Iterable[int | None] = (None,),
        max_loras: int | None = None,
    ) -> None:
        windows = tuple(windows)
        # A block can be hit only once the plan that writes it is final.
        self.prefix_cache = PrefixCache(
            num_blocks,
            block_size,
            windows,
            publish="commit",
            whole_prompt_must_fit=whole_prompt_must_fit,
        )
        self.encoder_cache = EncoderCache(budget.cache_size)
        self._budget, self._limits = budget, budget.scheduler
        self._groups = range(len(windows))
        if self._limits.max_model_len > (share := num_blocks // len(windows)) * block_size:
            raise ValueError(f"max_model_len does not fit {share} blocks of {block_size}")
        self._max_loras = None if max_loras is None else at_least(1, "max_loras", max_loras)
        for name in ("max_num_seqs", "max_num_batched_tokens"):  # Lenient limits may be 0.
            at_least(1, name, getattr(self._limits, name))
        if not self._limits.chunked_prefill:
            raise ValueError("this scheduler needs chunked_prefill")
        self._max_chunk = self._limits.max_num_batched_tokens
        if max_chunk is not None:
            self._max_chunk = at_least(1, "max_chunk", max_chunk)
        self._stop_tokens, self._arrivals = frozenset(_checked(stop_tokens)), counter()
        self._requests: dict[Hashable, Request] = {}
        self._running: list[Request] = []
        self._dropped: list[Hashable] = []
        self._in_flight: deque[list[tuple[Request, Work]]] = deque()
        self._tokens_left = self._embeds_left = 0

    @property
    def has_work(self) -> bool:
        """Whether there is a request to serve, or one that the worker has yet to drop."""
        return bool(self._requests or self._dropped)

    def add(
        self,
        request: Hashable,
        tokens: Iterable[int],
        max_tokens: int,
        *,
        priority: int = 0,
        salt: str | None = None,
        lora: str | None = None,
        media: Iterable[MediaItem] = (),
    ) -> bool:
        """Queue a request for up to `max_tokens` more tokens. False if it could never run.

        `lora` identifies an adapter's weights, and does not just name them.
        """
        if request in self._requests:
            raise ValueError(f"request {request!r} is already there")
        prompt, items = list(map(index, tokens)), list(media)
        length = min(
            len(prompt) + at_least(1, "max_tokens", max_tokens), self._limits.max_model_len
        )
        largest = max(
            (each.tokens_per_item for each in self._budget.modalities.values()), default=0
        )
        if len(prompt) >= length or any(item.length > largest for item in items):
            return False
        # A malformed prompt must fail its sender now, and not everyone in the middle of a plan.
        PrefixCache(1, length).admit(request, prompt, salt=salt, lora=lora, media=items)
        rank = (index(priority), next(self._arrivals))
        numbered = dict(sorted(enumerate(items), key=lambda pair: pair[1].offset))
        self._requests[request] = Request(request, prompt, length, rank, salt, lora, numbered)
        return True

    def abort(self, request: Hashable) -> None:
        """End a request. What plans in flight sample for it is ignored."""
        if request not in self._requests:
            raise UnknownRequestError(f"there is no request {request!r}")
        if (state := self._requests.pop(request)) in self._running:
            self._stop(state)

    def reset(self, *, preempt: bool = False) -> bool:
        """Forget all cached KV. False if a request is running, unless `preempt` stops them."""
        for request in self._running[:] if preempt else ():
            self._stop(request)
        return self.prefix_cache.reset()

    def schedule(self) -> Plan:
        """Serve the running requests, best first, and then start waiting ones while they fit."""
        self._tokens_left = self._limits.max_num_batched_tokens
        self._embeds_left = self._budget.compute_budget
        planned: list[tuple[Request, Work]] = []
        self._running.sort(key=_RANK)
        before = len(self._running)
        for request in self._running:  # Victims leave from its end, so none has had its turn.
            if self._tokens_left and not request.sampling and (work := self._continue(request)):
                planned.append((request, work))
        if len(self._running) == before:
            planned += self._start_waiting()
        return self._finalize(planned)

    def update(
        self,
        sampled: Mapping[Hashable, Sequence[int]],
        drafts: Mapping[Hashable, Sequence[int]] | None = None,
    ) -> dict[Hashable, Output]:
        """Take the oldest plan's results, and return what to tell the clients.

        Each work that `samples` has its accepted drafts and one token more in `sampled`. `drafts`
        are guesses at the tokens after those.
        """
        if not self._in_flight:
            raise ValueError("no plan is in flight")
        results = []
        for request, work in self._in_flight[0]:
            if not work.samples:
                continue
            tokens = _checked(sampled.get(request.name, ()))
            if not tokens or tokens[:-1] != work.drafts[: len(tokens) - 1]:
                raise ValueError(f"{work.request!r} needs its accepted drafts and one token more")
            results.append((request, tokens, _checked((drafts or {}).get(request.name, ()))))
        self._in_flight.popleft()
        outputs = {}
        for request, tokens, guesses in results:
            if self._requests.get(request.name) is request:
                outputs[request.name] = self._append(request, tokens)
                request.drafts = guesses
        return outputs

    def _start_waiting(self) -> Iterator[tuple[Request, Work]]:
        for request in sorted(set(self._requests.values()).difference(self._running), key=_RANK):
            full = not self._tokens_left or len(self._running) == self._limits.max_num_seqs
            if full or request.sampling or not self._has_room_for(request.lora):
                return
            if not (work := self._start(request)):
                return
            yield request, work

    def _has_room_for(self, lora: str | None) -> bool:
        """Any running request may be in the next plan, so all their adapters count."""
        if lora is None or self._max_loras is None:
            return True
        return len({lora, *(each.lora for each in self._running)} - {None}) <= self._max_loras

    def _start(self, request: Request) -> Work | None:
        # The hit decides which items are needed, so a request with media asks for one token first.
        chunk = 1 if request.media else min(self._max_chunk, self._tokens_left)
        if not self._admit(request, chunk):
            return None
        end, encode = self._reach(request)
        if end != request.slotted:  # Advancing instead would slide a window past what is read.
            self.prefix_cache.release(request.name)
            if end == request.computed or not self._admit(request, end - request.computed):
                self._release_items(request)
                return None
        self._running.append(request)
        tables = (self.prefix_cache.block_table(request.name, group) for group in self._groups)
        blocks = tuple(tuple(table.tolist()) for table in tables)
        return self._work(request, end, blocks, encode, len(request.tokens))

    def _admit(self, request: Request, chunk: int) -> bool:
        allocation = self.prefix_cache.admit(
            request.name,
            request.tokens,
            chunk=chunk,
            salt=request.salt,
            lora=request.lora,
            media=request.media.values(),
        )
        if allocation is not None:
            request.computed, request.told = allocation.hit_tokens, len(request.tokens)
            request.slotted, request.drafts = min(request.computed + chunk, request.told), ()
        return allocation is not None

    def _continue(self, request: Request) -> Work | None:
        end, encode = self._reach(request)
        if end == request.computed:
            return None
        room = min(self._tokens_left, self._max_chunk, request.max_length - end) - 1
        request.drafts = request.drafts[:room]
        while (blocks := self._give_slots(request, end)) is None:
            self._stop(victim := self._running[-1])
            if victim is request:
                return None
        return self._work(request, end, blocks, encode, None)

    def _reach(self, request: Request) -> tuple[int, dict[int, MediaItem]]:
        """How far a request can get in this step, and what to encode for it. Holds those items."""
        start, encode = request.computed, dict[int, MediaItem]()
        end = min(len(request.tokens), start + self._max_chunk, start + self._tokens_left)
        for number, item in request.media.items():
            if item.offset >= end or item.offset + item.length <= start:
                continue
            if not self._limits.chunked_mm_input:  # The item outranks `max_chunk`.
                end = max(end, item.offset + item.length)
            if end - start > self._tokens_left:
                return max(start, item.offset), encode
            key = (item.identifier, item.length)
            if not self.encoder_cache.lookup(request.name, number, key, item.length):
                left = self._embeds_left - sum(each.length for each in encode.values())
                if not self.encoder_cache.admit(item.length, compute_left=left):
                    return max(start, item.offset), encode
                self.encoder_cache.allocate(request.name, number, key, item.length)
                encode[number] = item
        return end, encode

    def _give_slots(self, request: Request, end: int) -> Blocks | None:
        """The new blocks, or None if there is no room. A second try does without the drafts."""
        if decoded := request.tokens[request.told :]:
            request.told = len(request.tokens)
            allocation = self.prefix_cache.extend(request.name, decoded, drafts=len(request.drafts))
        else:
            request.drafts = ()
            allocation = self.prefix_cache.advance(request.name, end - request.slotted)
        if allocation is None:
            return None
        request.slotted = end
        return allocation.blocks

    def _work(
        self,
        request: Request,
        end: int,
        blocks: Blocks,
        encode: dict[int, MediaItem],
        length: int | None,
    ) -> Work:
        start, request.computed = request.computed, end
        request.sampling = end == len(request.tokens)
        self._tokens_left -= end - start + len(request.drafts)
        self._embeds_left -= sum(item.length for item in encode.values())
        tokens, drafts = tuple(request.tokens[start:end]), request.drafts
        share = (request.name, start, tokens, drafts, blocks[0], length, encode, request.sampling)
        return Work(*share, other_blocks=blocks[1:], lora=request.lora)

    def _finalize(self, planned: list[tuple[Request, Work]]) -> Plan:
        """Later plans run after this one, so they may hit its blocks and evict its items."""
        self.prefix_cache.commit()
        evicted = cast(tuple[tuple[str, int], ...], tuple(self.encoder_cache.end_step()))
        for request, _ in planned:
            for number in self.encoder_cache.positions(request.name):
                if request.media[number].offset + request.media[number].length <= request.computed:
                    self.encoder_cache.release(request.name, number)
        dropped, self._dropped = tuple(self._dropped), []
        self._in_flight.append(planned)
        return Plan(tuple(work for _, work in planned), dropped, evicted)

    def _append(self, request: Request, sampled: Sequence[int]) -> Output:
        request.sampling, before = False, len(request.tokens)
        request.computed += len(sampled) - 1
        for token in sampled:
            request.tokens.append(token)
            if token in self._stop_tokens or len(request.tokens) == request.max_length:
                self.abort(request.name)
                break
        return Output(tuple(request.tokens[before:]), request.name not in self._requests)

    def _stop(self, request: Request) -> None:
        """Take a request off the worker. If it has not ended, it starts again from its hit."""
        self._running.remove(request)
        self._dropped.append(request.name)
        self.prefix_cache.release(request.name)
        self._release_items(request)

    def _release_items(self, request: Request) -> None:
        self.encoder_cache.release_all(request.name)


def _checked(tokens: Iterable[int]) -> tuple[int, ...]:
    """Plain integers, since an element of a tensor is in no set of stop tokens."""
    return tuple(pack_tokens(list(tokens), _VOCAB_SIZE))
