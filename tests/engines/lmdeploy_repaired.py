"""lmdeploy with its two faults repaired, to show that nothing else in it raises an alarm."""

from lmdeploy.pytorch.paging import Scheduler, prefill_scheduler

from cachelaw.engines.lmdeploy.prefix import ADAPTERS

__all__ = ["ADAPTERS"]

preempt_seqs = Scheduler.preempt_seqs


def preempt_and_drop_states(scheduler, sequences):
    preempt_seqs(scheduler, sequences)
    for sequence in sequences if scheduler.is_ssm else ():
        sequence.state.release_paging_resources()


Scheduler.preempt_seqs = preempt_and_drop_states
prefill_scheduler._PrefillAdmissionAttempt._has_private_local_tail = lambda attempt: (
    attempt.seq.num_blocks > 0
)
