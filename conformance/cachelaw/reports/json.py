"""The report for programs."""

import json

from cachelaw.run.results import Report


def render(report: Report) -> str:
    return json.dumps(report.to_json(), indent=1) + "\n"
