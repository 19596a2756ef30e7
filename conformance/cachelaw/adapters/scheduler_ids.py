"""A history names each request once. An engine knows some by the id of an earlier one."""

from dataclasses import replace

from cachelaw_spec.scheduler import Action, Arrive, Plan, Report


class Ids:
    """Translates between the two. What the engine says of an id is about its latest request."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._latest: dict[str, str] = {}
        self._in_worker: dict[str, str] = {}

    def of(self, request: str) -> str:
        return self._ids.get(request, request)

    def arrival(self, arrival: Arrive) -> Arrive:
        """As the engine is to see it."""
        if arrival.takes_over is None:
            return arrival
        self._ids[arrival.request] = id_ = self.of(arrival.takes_over)
        self._latest[id_] = arrival.request
        return replace(arrival, request=id_)

    def plan(self, plan: Plan) -> Plan:
        """A worker has one request for each id, so one that starts displaces its namesake."""
        if not self._ids:
            return plan
        dropped = [self._in_worker.pop(id_, id_) for id_ in plan.dropped]
        for work in plan.work:
            earlier = self._in_worker.get(work.request, work.request)
            if work.starts and earlier != self._name(work.request):
                dropped.append(earlier)
                self._in_worker[work.request] = self._name(work.request)
        return replace(
            plan,
            work=tuple(
                replace(work, request=self._in_worker.get(work.request, work.request))
                for work in plan.work
            ),
            dropped=tuple(dict.fromkeys(dropped)),
            before=tuple(map(self._action, plan.before)),
            after=tuple(map(self._action, plan.after)),
        )

    def report(self, report: Report) -> Report:
        if not self._ids:
            return report
        tokens = {self._name(id_): each for id_, each in report.tokens.items()}
        return Report(tokens, self._names(report.finished), self._names(report.failed))

    def _action(self, action: Action) -> Action:
        return replace(action, requests=self._names(action.requests))

    def _name(self, id_: str) -> str:
        return self._latest.get(id_, id_)

    def _names(self, ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(self._name, ids))
