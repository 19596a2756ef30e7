"""What the judge knows: what each client has asked for, and what it has been told."""

from dataclasses import dataclass, field

from cachelaw_spec.copying import replace
from cachelaw_spec.engine.operations import Config, Read, Send
from cachelaw_spec.engine.traits import Traits
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Lora, Prompt


@dataclass(frozen=True)
class Answer:
    """One of a request's answers, as far as it has been delivered."""

    tokens: tuple[int, ...] = ()
    finished: bool = False
    weights: int = 0
    """The oldest version of the weights that its next token may come from."""


@dataclass(frozen=True)
class Request:
    send: Send
    answers: tuple[Answer, ...]
    first_era: int
    """An era lasts from one successful reset to the next. In this one the request was sent."""
    last_era: int
    """The last in which the engine may have worked on it."""
    aborted: bool = False
    reads_before: int = 0
    """How many reads the model had reported when it was sent. None of those gave it a token."""

    @property
    def ended(self) -> bool:
        return all(answer.finished for answer in self.answers)


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    """Every request that has been sent, ended ones too."""
    era: int = 0
    versions: tuple[int, ...] = (0,)
    """Every version of the weights so far. The last is the current one."""
    adapters: FrozenMap[Lora, bool] = field(default_factory=FrozenMap)
    """Every adapter that has been loaded, and whether it still is."""
    served_alone: tuple[Prompt, ...] = ()
    """The latest prompts, each sent to the idle engine with nothing but steps since."""
    reads: tuple[Read, ...] = ()
    steps_without_tokens: int = 0
    idle: bool = True
    """The engine has said that it has nothing to do, and nothing has been sent since."""
    failed: bool = False
    """The engine has stalled or gone wrong. All that followed would be the same fault again."""

    @property
    def live(self) -> list[str]:
        """The requests whose clients are waiting."""
        return [name for name, each in self.requests.items() if not (each.ended or each.aborted)]

    def with_request(self, request: Request) -> "State":
        return replace(self, requests=self.requests.updated({request.send.request: request}))
