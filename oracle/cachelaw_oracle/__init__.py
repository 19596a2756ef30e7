"""Who judges: it feeds a cache operations and holds the answers against the spec.

Nothing here knows a rule about any cache. What is particular to one, such as its generator, is
under `contracts`.
"""

from pathlib import Path

from cachelaw_oracle.core.checker import check_history
from cachelaw_oracle.core.history import Finding, History, Step
from cachelaw_oracle.core.subject import Subject, profile_subject
from cachelaw_oracle.search.loop import Tally, search

__all__ = [
    "Finding",
    "History",
    "Step",
    "Subject",
    "Tally",
    "check_history",
    "profile_subject",
    "search",
]

__path__.append(str(Path(__file__).with_name("released")))
