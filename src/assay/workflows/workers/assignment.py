"""What a trial process is told first: where its code comes from, and the limits to run it under."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from assay.config import Project
from assay.evaluators.evaluator import Evaluator
from assay.runner.setup import TrialSetup
from assay.workflows.project.fingerprint import System

ATTACHMENTS_PREFIX = "assay-attachments-"
"""Of the temporary folder in which a trial process keeps its cases' files."""


class LoadedCode(Struct, frozen=True):
    project: Project
    setup: TrialSetup
    """Without evaluators the process only produces, and the coordinator scores."""
    system: System | None = None
    """The target's identity, where the coordinator does not know it."""
    check: Callable[[Any], None] = lambda output: None
    """Called before an output is sent for scoring. It raises if the wrong code may have run."""
    overhead: Callable[[], float] = lambda: 0.0
    """The seconds so far that went into watching the code, which are no part of its latency."""
    own_checks: dict[str, Evaluator] = {}
    """Those that a process which only produces runs all the same, beside the coordinator's."""
    own_inputs: dict[tuple[str, str], Any] = {}
    """By a case's id and content, the input to use. Equal objects may differ in hidden state."""
    reports_uses: bool = False
    """Whether it has the coordinator's own files, so that a stale cache among them must show."""


class CodeSource(Protocol):
    def load(self, assignment: "Assignment", search_path: list[str]) -> LoadedCode:
        """Runs in the trial process. `search_path` is the `sys.path` of the one that started it."""


class UserTerms(Struct, frozen=True):
    """How today's conversation is held. The old code's own user and limit are not used."""

    simulated: bool
    max_turns: int | None


class Assignment(Struct, frozen=True):
    source: CodeSource
    limits: TrialSetup
    """It has no target or evaluators. The source adds those."""
    max_cost: float | None
    user: UserTerms | None = None
    holds_cost: bool = False
