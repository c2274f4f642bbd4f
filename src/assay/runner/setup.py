"""How a run's trials are to be run, and what their calls share."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct, field

from assay.evaluators.evaluator import Evaluator
from assay.evaluators.judges.session import JudgeSession
from assay.models.session import ModelSession
from assay.targets.target import Target


class TrialSetup(Struct, frozen=True, kw_only=True):
    """The code and the limits. Scoring needs no target, and producing no evaluators."""

    target: Target | None = None
    evaluators: Mapping[str, Evaluator] = {}
    timeout: float = math.inf
    evaluator_timeout: float = math.inf
    concurrency: int = 1
    judge_concurrency: int | None = None
    caches_verdicts: bool = True

    @property
    def counts_calls(self) -> bool:
        """Whether a check depends on every model call being in its trial's trace."""
        return any(check.counts_calls for check in self.evaluators.values())

    @property
    def most_calls(self) -> int:
        """How many calls may be in flight at once."""
        return self.concurrency * (1 + sum(len(check.models) for check in self.evaluators.values()))


class JudgeSlots(Protocol):
    """Bounds the judges at work. Both methods are called on the event loop."""

    def acquire(self, start: Callable[[], None]) -> None:
        """Call `start`, on the loop, once a slot is free."""

    def release(self) -> None: ...


class LocalJudgeSlots:
    def __init__(self, slots: int | None = None) -> None:
        self._free = slots or math.inf
        self._waiting: deque[Callable[[], None]] = deque()

    def acquire(self, start: Callable[[], None]) -> None:
        if self._free:
            self._free -= 1
            start()
        else:
            self._waiting.append(start)

    def release(self) -> None:
        if self._waiting:
            self._waiting.popleft()()
        else:
            self._free += 1


class Sessions(Struct, frozen=True):
    """What the calls of one run share. A worker process has stand-ins for its coordinator's."""

    models: ModelSession = field(default_factory=ModelSession)
    judges: JudgeSession = field(default_factory=lambda: JudgeSession(None))
    judge_slots: JudgeSlots = field(default_factory=LocalJudgeSlots)
