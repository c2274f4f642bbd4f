"""How a list shows a run: `assay list`, the pages' tables and the choice of a baseline."""

from msgspec import Struct

from assay.core.experiments import Experiment
from assay.reports.wording import percent
from assay.stores.derive import annotation

_KINDS = {
    "calibrate": "calibration",
    "run-baseline": "baseline",
    "combined": "baseline",
    "rescore": "rescore",
}


class RunMark(Struct, frozen=True):
    verdict: str
    """The gate's, or "unfinished"."""
    rate: str
    notes: list[str]
    """What keeps it from being a full run that went to its end."""

    @property
    def status(self) -> str:
        """What its colour and shape stand for.

        Only a full run's pass is green. A selection that fails is as red as a full run.
        """
        if "running" in self.notes:
            return "running"
        if "killed" in self.notes:
            return "error"
        is_aside = not set(_KINDS.values()).isdisjoint(self.notes)
        is_partial_pass = self.verdict == "pass" and "selection" in self.notes
        return "none" if is_aside or is_partial_pass else self.verdict


def mark_of(run: Experiment, is_live: bool | None = None) -> RunMark:
    """`is_live` says whether a process is writing an unfinished run, where that is known."""
    notes = {
        _KINDS.get(run.origin, ""): run.origin in _KINDS,
        "not gated": run.only_supplies_numbers,
        "selection": run.is_selection,
        "running" if is_live else "killed": run.status == "running" and is_live is not None,
        "interrupted": run.status == "interrupted",
        "stopped early": run.stopped_early is not None,
    }
    rate = run.summary.pass_rate if run.summary else None
    return RunMark(
        run.gate.verdict if run.gate else "unfinished",
        "" if rate is None else percent(rate),
        [note for note, holds in notes.items() if holds],
    )


def about(run: Experiment) -> list[str]:
    """Its label or name, branch and models. Any may be empty."""
    models = ", ".join(run.fingerprint.models) or annotation(run, "model") or ""
    return [run.label or annotation(run, "run_name") or "", run.fingerprint.branch or "", models]


def commit(run: Experiment, length: int = 10) -> str:
    found = (run.fingerprint.code_version or "")[:length]
    return f"{found} (dirty)" if found and run.fingerprint.version_dirty else found
