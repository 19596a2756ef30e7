"""The step loop's bookkeeping: who computes what, in which blocks, with which encoder outputs."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from itertools import count as counter
from operator import attrgetter, index
from typing import cast

from cachelaw_impl.budget import Budget
from cachelaw_impl.budget.limits import at_least
from cachelaw_impl.encoder import EncoderCache
from cachelaw_impl.prefix import Layers, MediaItem, PrefixCache, UnknownRequestError
from cachelaw_impl.prefix.groups import common_scale, make_groups
from cachelaw_impl.prefix.request import pack_tokens
from cachelaw_impl.scheduler.offload import Offloader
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
    `windows` has one for each KV group, as in `PrefixCache`. With a recurrent state, no drafts are
    planned. `host_blocks` is the size of a tier in host memory. It belongs to one thread.
    """

    _offloader = Offloader

    def __init__(
        self,
        budget: Budget,
        num_blocks: int,
        block_size: int = 16,
        *,
        max_chunk: int | None = None,
        stop_tokens: Collection[int] = (),
        whole_prompt_must_fit: bool = False,
        windows: Iterable[int | Layers | None] = (None,),
        max_loras: int | None = None,
        host_blocks: int = 0,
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
        self._groups, self._block_size = make_groups(windows, block_size), block_size
        longest = self._limits.max_model_len
        needed = sum(2 if group.is_state else group.blocks_for(longest) for group in self._groups)
        if needed > num_blocks or longest > num_blocks * block_size:
            raise ValueError(f"max_model_len does not fit {num_blocks} blocks of {block_size}")
        # A state can be hit only where a chunk has ended, and the blocks of all groups too.
        has_state = any(group.is_state for group in self._groups)
        self._checkpoint_step = block_size * common_scale(self._groups) if has_state else 0
        host_blocks = at_least(0, "host_blocks", host_blocks)
        self._host = self._offloader(host_blocks, block_size, self._groups) if host_blocks else None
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
        """Whether there is a request to serve, one that the worker has yet to drop, or a job."""
        return bool(self._requests or self._dropped or (self._host and self._host.has_jobs))

    @property
    def held_host_blocks(self) -> int:
        """How many blocks of the host tier cannot be evicted, for a job's sake."""
        return self._host.num_held if self._host else 0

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
        if (done := self.prefix_cache.reset()) and self._host:
            self._host.clear()
        return done

    def schedule(self) -> Plan:
        """Serve the running requests, best first, and then start waiting ones while they fit."""
        self._tokens_left = self._limits.max_num_batched_tokens
        self._embeds_left = self._budget.compute_budget
        planned: list[tuple[Request, Work]] = []
        self._running.sort(key=_RANK)
        before = len(self._running)
        for request in self._running:  # Victims leave from its end, so none has had its turn.
            ready = self._tokens_left and not (request.sampling or request.load)
            if ready and (work := self._continue(request)):
                planned.append((request, work))
        if len(self._running) == before:
            planned += self._start_waiting()
        return self._finalize(planned)

    def update(
        self,
        sampled: Mapping[Hashable, Sequence[int]],
        drafts: Mapping[Hashable, Sequence[int]] | None = None,
        ended: Mapping[int, bool] | None = None,
    ) -> dict[Hashable, Output]:
        """Take the oldest plan's results, and return what to tell the clients.

        Each work that `samples` has its accepted drafts and one token more in `sampled`. `drafts`
        are guesses at the tokens after those. `ended` says of each job that has ended, by its
        number, whether it succeeded. What a failed load was to bring is computed instead.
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
        if ended and self._host:
            self._host.end(ended)
            for request in [each for each in self._running if each.load in ended]:
                self._end_load(request, ended[request.load or 0])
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
            if work := self._start(request):
                yield request, work
            elif not request.load:
                return

    def _has_room_for(self, lora: str | None) -> bool:
        """Any running request may be in the next plan, so all their adapters count."""
        if lora is None or self._max_loras is None:
            return True
        return len({lora, *(each.lora for each in self._running)} - {None}) <= self._max_loras

    def _start(self, request: Request) -> Work | None:
        # The hit decides which items are needed and where to cut, so these ask for one token first.
        is_unsure = request.media or self._checkpoint_step
        chunk = 1 if is_unsure else min(self._max_chunk, self._tokens_left)
        on_host = self._host.longest_hit(request) if self._host and request.may_load else 0
        if not self._admit(request, chunk, on_host):
            return None
        request.started, request.offered = False, 0
        if self._host and request.computed < on_host:
            self._running.append(request)
            request.load = self._host.load(
                request, request.computed, on_host, self._tables(request)
            )
            request.computed = request.slotted = on_host
            return None
        end, encode = self._reach(request)
        while end != request.slotted:  # Advancing instead would slide a window past what is read.
            self.prefix_cache.release(request.name)
            if end == (hit := request.computed) or not self._admit(request, end - hit):
                self._release_items(request)
                return None
            if request.computed != hit:  # The blocks that the last try took may have shortened it.
                self._release_items(request)
                end, encode = self._reach(request)
        self._running.append(request)
        return self._work(request, end, (), encode)

    def _end_load(self, request: Request, succeeded: bool) -> None:
        request.load, request.may_load = None, succeeded
        if succeeded:
            self.prefix_cache.finish_load(request.name)
        else:
            self._stop(request)

    def _tables(self, request: Request) -> Blocks:
        tables = (self.prefix_cache.block_table(request.name, each.index) for each in self._groups)
        return tuple(tuple(table.tolist()) for table in tables)

    def _admit(self, request: Request, chunk: int, on_host: int = 0) -> bool:
        allocation = self.prefix_cache.admit(
            request.name,
            request.tokens,
            chunk=chunk,
            external=on_host,
            delayed=True,
            salt=request.salt,
            lora=request.lora,
            media=request.media.values(),
        )
        if allocation is not None:
            request.computed, request.told = allocation.hit_tokens, len(request.tokens)
            request.slotted, request.drafts = min(request.computed + chunk, request.told), ()
            self._claim(allocation.blocks)
        return allocation is not None

    def _claim(self, blocks: Blocks) -> None:
        if self._host:
            self._host.claim(chain(*blocks))

    def _continue(self, request: Request) -> Work | None:
        end, encode = self._reach(request)
        if end == request.computed:
            return None
        room = min(self._tokens_left, self._max_chunk, request.max_length - end) - 1
        request.drafts = () if self._checkpoint_step else request.drafts[:room]
        while (blocks := self._give_slots(request, end)) is None:
            self._stop(victim := self._running[-1])
            if victim is request:
                return None
        return self._work(request, end, blocks, encode)

    def _reach(self, request: Request) -> tuple[int, dict[int, MediaItem]]:
        """How far a request can get in this step, and what to encode for it. Holds those items."""
        start, encode = request.computed, dict[int, MediaItem]()
        end = min(len(request.tokens), start + self._max_chunk, start + self._tokens_left)
        end = self._cut(start, end, len(request.tokens))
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

    def _cut(self, start: int, end: int, length: int) -> int:
        """End a chunk where it leaves a checkpoint that the same tokens could hit, if it can."""
        if not (step := self._checkpoint_step):
            return end
        boundary = min(end, length - 1) // step * step
        return boundary if boundary > start else end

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
        self._claim(allocation.blocks)
        return allocation.blocks

    def _work(
        self, request: Request, end: int, blocks: Blocks, encode: dict[int, MediaItem]
    ) -> Work:
        length = None
        if not request.started:
            request.started, blocks, length = True, self._tables(request), len(request.tokens)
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
        plan = Plan(tuple(work for _, work in planned), dropped, evicted)
        if not self._host:
            return plan
        for request, _ in planned:
            if request.slotted // self._block_size > request.offered // self._block_size:
                self._host.store(request, request.offered, request.slotted, self._tables(request))
                request.offered = request.slotted
        return self._host.with_jobs(plan)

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
        if request.started:
            self._dropped.append(request.name)
        if self._host:
            self._host.touch(request)
        request.load = None
        self.prefix_cache.release(request.name)
        self._release_items(request)

    def _release_items(self, request: Request) -> None:
        self.encoder_cache.release_all(request.name)


def _checked(tokens: Iterable[int]) -> tuple[int, ...]:
    """Plain integers, since an element of a tensor is in no set of stop tokens."""
    return tuple(pack_tokens(list(tokens), _VOCAB_SIZE))
