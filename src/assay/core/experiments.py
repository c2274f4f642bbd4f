"""A run's description: `run.json` in its record, and its row in a score store."""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from assay.core.groups import Membership, Variant
from assay.core.measures import Measures
from assay.core.policy import Gate
from assay.core.replays import Replay
from assay.core.results import (
    Classification,
    Comparison,
    Doubt,
    EarlyStop,
    Estimate,
    GateResult,
    Reliability,
    SliceSummary,
    Summary,
)
from assay.core.spans import Usage

RECORD_FORMAT = 2
HASH_REVISION = 1
"""Raise it when unchanged code would get another version."""

SELECTING_OPTIONS = ("split", "tags", "ids", "sample")

RunStatus = Literal["running", "finished", "interrupted"]
RunOrigin = Literal[
    "run", "pytest", "service", "calibrate", "run-baseline", "rescore", "combined", "langfuse"
]


class Fingerprint(Struct, frozen=True, kw_only=True):
    """What produced a run's numbers. It holds no secret."""

    code_version: str | None = None
    version_dirty: bool | None = None
    branch: str | None = None
    folder: str | None = None
    """The project's, from the top of its repository."""
    uncommitted: dict[str, str] | None = None
    """A short hash of each file that makes the tree dirty, where they are few enough."""
    graph_hash: str = ""
    config_hash: str = ""
    models: tuple[str, ...] = ()
    """The system's models, configured or seen during the run."""
    endpoints: tuple[str, ...] | None = None
    """Where its models and HTTP targets are. None in a run from before they were recorded."""
    user_version: str | None = None
    """Of a conversation's user and its limit on turns, which belong to the test."""
    dataset_version: str = ""
    evaluators: dict[str, str] = {}
    """Each check's version, by name, in the eval's order."""
    evaluators_hash: str = ""
    may_drift: tuple[str, ...] = ()
    """The checks of the output that could change while their versions stay."""
    check_inputs: dict[str, dict[str, str]] = {}
    """Hashes of the files and globals that users' checks read, which no version covers."""
    variables: dict[str, str] = {}
    """A hash of each variable that the code names, if the run is or has a git baseline."""
    assay_version: str = ""
    hash_revision: int = 0
    """How users' code was hashed. Across revisions, a new version does not show an edit."""


class Cost(Struct, frozen=True, kw_only=True):
    """What the run spent, which leaves out replayed calls. Unknown dollars are None."""

    system_usd: float | None = None
    judges_usd: float | None = None
    system: Usage = Usage()
    judges: Usage = Usage()
    user_usd: float | None = 0.0
    user: Usage = Usage()
    user_ms: float = 0.0
    """These three are a simulated user's."""

    @property
    def total(self) -> Usage:
        return self.system + self.judges + self.user

    @property
    def priced_usd(self) -> float:
        """What counts against a budget: every live call whose price is known."""
        used = self.total
        return used.priced_usd - used.replayed_usd

    @property
    def replayed_calls(self) -> int:
        return self.total.replayed


class JudgeSummary(Struct, frozen=True, kw_only=True):
    """One row of a report's Judges table."""

    version: str
    models: tuple[str, ...]
    cache_hits: int
    usage: Usage
    validated: bool = False
    kappa: float | None = None
    labels: int = 0
    corrected: Estimate | None = None
    """The pass rate corrected for the judge's errors, where people labelled a random sample."""
    rubric: str | None = None
    categories: dict[str, bool] = {}
    """Whether each label that it may give is a pass."""


class OwnEval(Struct, frozen=True, kw_only=True):
    """How the merge-base's own eval differs from that of the branch which had it run."""

    borrowed: tuple[str, ...] = ()
    """The ids of the cases that it lacks. It ran its own version of every other."""
    checks: dict[str, str] | None = None
    """The versions of its own checks, where it has that eval."""
    made_for_cases: str = ""
    """The branch's `dataset_version`."""
    unrun: tuple[str, ...] = ()
    """The ids of its cases that the branch's eval lacks, and that it did not run."""
    unrun_tags: dict[str, tuple[str, ...]] = {}
    """The tags of those that have any."""
    judge_models: dict[str, tuple[str, ...]] = {}
    """The models that its own judges ask."""
    check_values: dict[str, str] = {}
    """For its checks that use the system's code, versions that cover their globals' values."""
    rechecked: tuple[str, ...] = ()
    """The ids of the cases that it has with other checks, or other fields for checks to read."""
    regrouped: dict[str, str] = {}
    """By id, a gated slice or the critical tag that it gives a case, and the branch does not."""
    former_name: str | None = None
    """Its name, where the branch has renamed it."""
    evals: tuple[str, ...] = ()
    """The names of all the merge-base's evals and variants."""
    max_turns: int | None = None
    """Its conversation's own limit. It ran with the branch's."""
    user_version: str | None = None
    """Likewise of its simulated user."""
    concurrency: int | None = None
    gate: Gate | None = None


class Experiment(Struct, frozen=True, kw_only=True):
    """The fields from `summary` on are None until the run has ended."""

    format: int = RECORD_FORMAT
    run_id: str
    eval: str
    status: RunStatus = "running"
    origin: RunOrigin = "run"
    started_at: float
    """Seconds since the epoch."""
    finished_at: float | None = None
    label: str | None = None
    """A few words from whoever made the run, to know it by."""
    variant: Variant | None = None
    group: Membership | None = None
    dataset: str = ""
    selection: dict[str, Any] = {}
    """The split, tags, ids and sample that chose the cases."""
    repeats: int = 1
    cluster: str | None = None
    """The case field that groups cases, if not `cluster`."""
    seed: int = 0
    """Orders the cases of a run that may stop early."""
    rules: Gate = Gate()
    measures: Measures = field(default_factory=Measures)
    fingerprint: Fingerprint = Fingerprint()
    baseline: str | None = None
    """The run id that `rules.baseline` led to."""
    held_gains: dict[str, str] = {}
    """By metric, a run that `latest` holds beside the baseline, since it did better on that one."""
    baseline_judging: dict[str, Usage] = {}
    """What each judge used on the baseline's outputs. It is part of `cost`, and in no journal."""
    baseline_usage: Usage = Usage()
    """What running the merge-base for this run used, with its judges. It is no part of `cost`."""
    own_eval: OwnEval | None = None
    """Set in a run of the merge-base."""
    runs_baseline: bool = False
    """Whether the merge-base may be run, also after a resume."""
    doubts: tuple[Doubt, ...] = ()
    """Why a run of the merge-base may not have been of the old system alone."""
    trial_doubts: tuple[Doubt, ...] = ()
    """Why its own trials may flatter the system. A resume keeps the trials, and so these too."""
    extends: str | None = None
    made_for: str | None = None
    """For a record of a baseline's extra trials alone: that baseline, and the run that asked."""
    rescored_from: str | None = None
    replay: Replay | None = None
    outside_servers: tuple[str, ...] = ()
    """The model servers on this machine that were seen to be none of the project's."""
    options: dict[str, Any] = {}
    """The run's own options that decided which trials it has, so that a resume has the same."""
    caveats: tuple[str, ...] = ()
    """The warnings that were known at the start, and still hold after a resume."""
    metadata: dict[str, Any] = {}
    """What a host says of the run. The service gives `run_name`, `model` and `user`."""
    summary: Summary | None = None
    metrics: dict[str, Estimate] = {}
    slices: dict[str, SliceSummary] = {}
    """By a name such as "tag:es" or "lang:es"."""
    classifications: dict[str, Classification] = {}
    """By check."""
    reliability: Reliability | None = None
    comparison: Comparison | None = None
    gate: GateResult | None = None
    cost: Cost = Cost()
    judges: dict[str, JudgeSummary] = {}
    stopped_early: EarlyStop | None = None
    retries: int = 0
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Upgrades format 1, wherever a run is read from."""
        if self.format == 1:
            metadata = dict(self.metadata)
            force_setattr(self, "options", metadata.pop("options", {}))
            force_setattr(self, "caveats", tuple(metadata.pop("caveats", ())))
            force_setattr(self, "metadata", metadata)
            force_setattr(self, "format", 2)

    def unfinished(self) -> "Experiment":
        """The run as it was before it ended."""
        return replace(
            self,
            status="running",
            finished_at=None,
            summary=None,
            metrics={},
            slices={},
            classifications={},
            reliability=None,
            comparison=None,
            gate=None,
            stopped_early=None,
        )

    @property
    def only_supplies_numbers(self) -> bool:
        """Whether it is a means to another end, so that failing trials do not fail it."""
        return self.origin in ("calibrate", "run-baseline", "combined")

    @property
    def is_selection(self) -> bool:
        """Whether it chose some of the eval's cases. What the eval itself selects is all of it."""
        return bool(any(map(self.options.get, SELECTING_OPTIONS)) or self.selection.get("cases"))

    @property
    def is_resumable(self) -> bool:
        """Whether `--resume` can go on with it. The other kinds of run start again."""
        return self.origin in ("run", "service")

    @property
    def is_complete(self) -> bool:
        """Whether every planned trial ran."""
        return self.status == "finished" and self.stopped_early is None and self.extends is None
