"""What the coordinator and a trial process say to each other.

Orders go out as pickled lists, since a case may hold any object. Reports come back as JSON lines.
"""

from msgspec import Struct

from assay.conversations.simulated_user import Cue
from assay.core.file_activity import Use
from assay.core.trials import Trial, Verdict
from assay.models.allowance import Quota
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.workflows.project.fingerprint import System

HEARTBEAT_S = 1.0


TrialKey = tuple[int, int]


def key_of(pending: PendingTrial) -> TrialKey:
    return pending.position, pending.repeat


class Grant(Struct, frozen=True):
    """The answer to an `Ask`."""

    ask: int
    entry: bytes | None = None


class Exhausted(Struct, frozen=True):
    reason: str


class Attached(Struct, frozen=True):
    """A file's content, which a process is sent once, ahead of the first trial that has it."""

    file_name: str
    data: bytes


Order = PendingTrial | Attached | Grant | Exhausted


class _Report(Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


class Ready(_Report, frozen=True):
    """The assigned code is loaded."""

    system: System | None


class Alive(_Report, frozen=True):
    """Sent when there has been nothing else to say."""


class Fault(_Report, frozen=True):
    """Before `Ready`, why the worker is refused. After it, why the run cannot go on."""

    reason: str


class Done(_Report, frozen=True):
    key: TrialKey
    trial: Trial


class Produced(_Report, frozen=True):
    """An output for the coordinator to score, so it is not masked. `result` has its JSON form."""

    key: TrialKey
    result: TargetResult
    pickled_output: bytes | None
    own_verdicts: dict[str, Verdict] = {}


class Used(_Report, frozen=True):
    """A file, a program or a server, the first time."""

    use: Use
    path: str


class Charge(_Report, frozen=True):
    model: str
    usd: float | None
    unreported: bool


class Admission(_Report, frozen=True):
    """Room under a rate limit."""

    quota: Quota
    tokens: int


class JudgeTurn(_Report, frozen=True):
    """One of the `judge_concurrency` places."""


class Lookup(_Report, frozen=True):
    """A cached verdict. A grant without one makes this process the one that asks the judge."""

    key: str
    unreadable: bytes | None = None


class UserTurn(_Report, frozen=True):
    """What the simulated user says next. The grant's entry is an `Utterance`."""

    cue: Cue


Need = UserTurn | Admission | JudgeTurn | Lookup


class Ask(_Report, frozen=True):
    """A request for something that the whole run shares. It is held until its `Release`."""

    number: int
    need: Need


class Release(_Report, frozen=True):
    ask: int
    entry: bytes | None = None
    """The verdict to cache, after a `Lookup` that found none."""


Report = Ready | Alive | Fault | Done | Produced | Used | Charge | Ask | Release
