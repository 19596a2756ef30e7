"""Faults of vLLM with recurrent state and sessions, on its own classes and without cachelaw."""

import traceback

from vllm_core_loop import STOP, Engine, show

# isort: split
from vllm.v1.core.single_type_kv_cache_manager import MambaManager
from vllm.v1.outputs import DraftTokenIds


def session_overlaps(overlap):
    """A state is updated in place by every position that runs, and cannot be rolled back."""
    engine = Engine(mamba=True, overlap=overlap)
    engine.add("session", [2] * 5, max_tokens=10, resumable=True)
    plans = [engine.step(), engine.step(STOP)] + [engine.step() for _ in range(3)]
    consumed = sum(plan.total_num_scheduled_tokens for plan in plans)
    engine.add("session", [3, 3], resumable=True)
    [resumed] = engine.step().scheduled_new_reqs
    assert resumed.block_ids[1] == plans[0].scheduled_new_reqs[0].block_ids[1]
    start = resumed.num_computed_tokens
    return start != consumed and f"it goes on at {start} from the state after {consumed} tokens"


def session_with_drafts(accepted):
    """The state after an accepted draft is one block further, which a new request does not know.

    The worker takes a session's next input for a new request, and reads its state from the entry
    of its last computed position, at offset 0 (`MambaHybridModelState.add_request`).
    """
    engine = Engine(mamba=True, drafts=1)
    engine.add("session", [2] * 5, max_tokens=2 + accepted, resumable=True)
    [first] = engine.step().scheduled_new_reqs
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["session"], [[4]]))
    assert engine.step(*[4] * accepted, 5).scheduled_spec_decode_tokens == {"session": [4]}
    states = dict(zip(first.block_ids[1], (6, 7), strict=True))
    engine.add("session", [3, 3], resumable=True)
    plan = engine.step()
    [resumed] = plan.scheduled_new_reqs
    assert not plan.kv_cache_block_copies
    start = resumed.num_computed_tokens
    consumed = states[resumed.block_ids[1][(start - 1) // 16]]
    return start != consumed and f"it goes on at {start} from the state after {consumed} tokens"


def session_ends_within_its_drafts(prompt):
    """The worker accepts a draft whose token the scheduler then cuts off the answer.

    If that draft ends a block, the worker has put the state after it in the block's own entry
    (`MambaHybridModelState.postprocess_state`).
    """
    engine = Engine(mamba=True, drafts=1)
    engine.add("session", [2] * prompt, max_tokens=2, resumable=True)
    [first] = engine.step().scheduled_new_reqs
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["session"], [[4]]))
    accepted = prompt + engine.step(4, 5).total_num_scheduled_tokens
    consumed = accepted if accepted % 16 == 0 else prompt + 1
    engine.add("session", [3], resumable=True)
    [resumed] = engine.step().scheduled_new_reqs
    start = resumed.num_computed_tokens
    assert resumed.block_ids[1][(start - 1) // 16] == first.block_ids[1][0]
    return start != consumed and f"it goes on at {start} from the state after {consumed} tokens"


def session_in_a_full_pool(spare):
    """The pool has what vLLM asks for: `max_model_len` of attention, and two states."""
    engine = Engine(16 + 2 + spare, mamba=True)
    engine.add("session", [2] * 16, max_tokens=2, resumable=True)
    engine.run()
    engine.add("session", [3] * 230, resumable=True)
    plans = engine.run(100)
    return not any(plan.num_scheduled_tokens for plan in plans) and "its next input never runs"


def two_sessions(more):
    """Each fits the pool alone. While they wait for blocks they keep their own."""
    engine = Engine(16, 256)
    for tokens in (100, more):
        for name in ("one", "other"):
            engine.add(name, [len(name)] * tokens, resumable=True)
        plans = engine.run(100)
    return not any(plan.num_scheduled_tokens for plan in plans) and "neither ever runs again"


def chunks_in_flight(depth):
    """Each chunk in flight holds a state, and vLLM asks for a pool with room for two."""
    scheduling = {"max_num_batched_tokens": 16, "async_scheduling_depth": depth}
    engine = Engine(16 + 2, mamba=True, overlap=True, scheduling=scheduling)
    engine.add("one", [2] * 250)
    engine.add("other", [3] * 250)
    preemptions = sum(len(plan.preempted_req_ids or ()) for plan in engine.run(500))
    return (
        engine.scheduler.requests
        and f"they take turns, and neither ends after {preemptions} preemptions"
    )


def shared_part_of_a_block(together):
    """The worker does a plan's copies as one batch, so none may read what another writes."""
    engine = Engine(size=32, mamba=True, unit=16)
    engine.add("first", [2] * 17)
    engine.run()
    engine.add("second", [2] * 17 + [3] * 60)
    plans = [] if together else engine.run()
    engine.add("third", [2] * 17 + [3] * 60)
    for plan in plans + engine.run():
        copies = [tuple(each) for each in plan.kv_cache_block_copies or ()]
        if {source for source, _ in copies} & {target for _, target in copies}:
            return f"one batch has the chained copies {copies}"
    return None


def resumed_before_a_boundary(budget):
    """A request is preempted after one token. If it resumes with the last token of its prompt and
    that one, its chunk is taken for a decode with a draft, which would leave a state between them.
    """
    kernels = {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": 1}
    scheduling = {"max_num_batched_tokens": budget}
    engine = Engine(mamba=True, unit=1, scheduling=scheduling, **kernels)
    engine.add("first", [2] * 16, max_tokens=4)
    while not engine.scheduler.requests["first"].num_output_tokens:
        engine.step()
    assert engine.scheduler.reset_prefix_cache(reset_running_requests=True)
    computed, kept = 0, set()
    for plan in engine.run():
        checkpoints = getattr(plan, "mamba_prefill_checkpoints", None) or {}
        kept |= {computed + each["first"][0] for each in checkpoints.values()}
        computed += plan.total_num_scheduled_tokens
        kept.add(computed)
    engine.add("next", [2] * 16 + [3])
    hit = engine.step().scheduled_new_reqs[0].num_computed_tokens
    return hit and hit not in kept and f"it hits at {hit}, where no state was ever kept"


def drafts_of_the_last_turn(more):
    """They stay with a session, and pad its next input across a block's end that has no hash."""
    kernels = {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": 1}
    engine = Engine(mamba=True, drafts=2, retention=None, **kernels)
    engine.add("session", [2] * 5, resumable=True)
    engine.step()
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["session"], [[4, 4]]))
    engine.add("session", [3] * more, resumable=True)
    try:
        engine.run()
    except AssertionError as error:
        return f"schedule() fails `{traceback.extract_tb(error.__traceback__)[-1].line}`"
    return None


def events_for_a_hit(tokens):
    """A hit's blocks are reported by their hashes, and one that is partly filled has none yet."""
    engine = Engine(size=32, mamba=True, unit=16, events=True)
    try:
        for name in ("first", "again"):
            engine.add(name, [2] * tokens, kv_cache_report_mode="full")
            engine.run()
    except IndexError as error:
        return f"schedule() raises IndexError: {error}"
    return None


def aligned_chunks(tokens):
    """Qwen's GDN layers under VLLM_BATCH_INVARIANT=1 end their chunks on multiples of 64.

    No last chunk may have one token, so the chunk before it backs off into its block. From there
    the next must stop at that block's end, and backs off to where it began.
    """
    kernels = {"prefill_chunk_alignment": 64, "prefill_checkpoint_alignment": 64}
    engine = Engine(
        64,
        2048,
        128,
        mamba=True,
        scheduling={"max_num_batched_tokens": 512},
        num_prefill_checkpoint_blocks=1,
        **kernels,
    )
    engine.add("long", [2] * tokens)
    done = sum(plan.total_num_scheduled_tokens for plan in engine.run(100))
    return done < tokens and f"it stays at {done} of {tokens} tokens"


CASES = {
    "control: a Mamba session": lambda: session_overlaps(False),
    "a Mamba session that ends on a stop token, async": lambda: session_overlaps(True),
    "control: a Mamba session after a rejected draft": lambda: session_with_drafts(0),
    "a Mamba session after an accepted draft": lambda: session_with_drafts(1),
    "control: a draft past a Mamba session's answer": lambda: session_ends_within_its_drafts(13),
    "such a draft at the end of a block": lambda: session_ends_within_its_drafts(14),
    "control: a Mamba session with a block to spare": lambda: session_in_a_full_pool(1),
    "a Mamba session that fills the pool": lambda: session_in_a_full_pool(0),
    "control: two sessions that fit together": lambda: two_sessions(20),
    "two sessions that outgrow the pool": lambda: two_sessions(100),
    "control: long Mamba prompts, two plans in flight": lambda: chunks_in_flight(2),
    "long Mamba prompts, three plans in flight": lambda: chunks_in_flight(3),
    "control: partial hits, one after the other": lambda: shared_part_of_a_block(False),
    "two partial hits in one step": lambda: shared_part_of_a_block(True),
    "control: events for a hit of a whole block": lambda: events_for_a_hit(33),
    "events for a partial hit": lambda: events_for_a_hit(17),
}
if "prefill_chunk_alignment" in MambaManager.Params.__annotations__:  # From 0.36.
    CASES["control: resumed two tokens before a boundary"] = lambda: resumed_before_a_boundary(14)
    CASES["resumed one token before a boundary"] = lambda: resumed_before_a_boundary(15)
    CASES["control: old drafts within a block"] = lambda: drafts_of_the_last_turn(23)
    CASES["old drafts across a block's end"] = lambda: drafts_of_the_last_turn(26)
    CASES["control: aligned chunks, two tokens past a block"] = lambda: aligned_chunks(514)
    CASES["aligned chunks, one token past a block"] = lambda: aligned_chunks(513)

if __name__ == "__main__":
    show(CASES)
