"""The small engine under the `scheduler` contract: cachelaw plays its worker."""

from small_engine import Scheduler

from cachelaw import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop
from cachelaw_spec.scheduler import STOP, Plan, Report, Traits, Work


class Plans(SchedulerLoop):
    def __init__(self, config):
        super().__init__(config)
        self.scheduler = Scheduler(config.num_blocks, config.block_size, config.max_requests)

    def add(self, arrival):
        self.scheduler.add(arrival.request, arrival.prompt.tokens, len(arrival.answer), STOP)
        return True

    def schedule(self):
        if not self.scheduler.has_work:
            return None
        jobs, work = self.scheduler.schedule(), []
        for name, start, tokens, table in jobs:
            length = start + len(tokens)
            work.append(Work(name, start, len(tokens), 0, tuple(table), length, whole=True))
        return jobs, Plan(tuple(work))

    def update(self, jobs, sampled, drafts):
        results = self.scheduler.update({name: token for name, (token,) in sampled.items()})
        finished = tuple(result.name for result in results if result.finished)
        return Report({result.name: (result.token,) for result in results}, finished)

    def held(self):
        return sum(map(bool, self.scheduler.pool.holders)), 0


TRAITS = Traits(resets=False, aborts="never", chunks_prompts=False, limits_length=False)
adapter = Adapter("scheduler", Plans, traits=TRAITS, engine="small_engine")
