"""Who judges: it feeds a cache operations and holds the answers against the spec.

Nothing here knows a rule about any cache. Each subpackage is the generator of the contract of
that name, and exports it as `GENERATOR`.
"""

from cachelaw_oracle.checker import check_history
from cachelaw_oracle.history import Finding, History, Step
from cachelaw_oracle.search import Tally, search
from cachelaw_oracle.subject import Subject, profile_subject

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
