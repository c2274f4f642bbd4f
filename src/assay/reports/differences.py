"""How reports say what differs between a run and its baseline."""

from collections.abc import Iterator, Sequence

from assay.core.experiments import Experiment
from assay.core.results import Differences
from assay.reports.blocks import Facts, Section, Text, literal

_NAMES_SHOWN = 5


def difference_sections(run: Experiment) -> Iterator[Section]:
    found = run.comparison and run.comparison.differences
    if not found:
        return
    rows = [(Text(label, "quiet"), literal(text)) for label, text in _rows(found)]
    if found.files is None:
        rows.append((Text("files", "quiet"), Text("unknown")))
    nothing = [(Text("nothing", "quiet"), Text("that Assay records"))]
    yield Section("What differs from the baseline", [Facts(rows or nothing)])


def difference_headlines(run: Experiment) -> Iterator[Text]:
    """What must be read with the verdict: the environment may explain a change, or hide one."""
    found = run.comparison and run.comparison.differences
    if not found:
        return
    for what, change in (("models", found.models), ("endpoints", found.endpoints)):
        if change is not None:
            before, now = _some(change.baseline), _some(change.candidate)
            yield Text(
                f"The {what} differ: the baseline used {before}; this run, {now}.", "warning"
            )
    if edited := [f"{name} ({how})" for name, how in found.checks.items() if how != "added"]:
        yield Text(
            f"The checks differ: {_some(edited)}. A looser check can hide a drop.",
            "warning",
        )
    if run.rules.baseline == "latest" and run.gate and run.gate.verdict == "regressed":
        yield Text(f"If the drop is intended: `assay accept {run.run_id}`")


def _rows(found: Differences) -> Iterator[tuple[str, str]]:
    if found.commit:
        commits = (found.commit.baseline, found.commit.candidate)
        yield "commit", _from_to(*((commit or "none")[:10] for commit in commits))
    if found.branch:
        yield "branch", _from_to(found.branch.baseline, found.branch.candidate)
    if found.files:
        yield "files", _some(found.files, found.file_count)
    for label, change in (("models", found.models), ("endpoints", found.endpoints)):
        if change is not None:
            yield label, _from_to(_some(change.baseline), _some(change.candidate))
    if found.checks:
        yield "checks", _some([f"{name} ({how})" for name, how in found.checks.items()])


def _from_to(before: str, now: str) -> str:
    return f"{before} before, {now} now"


def _some(names: Sequence[str], total: int = 0) -> str:
    rest = max(total, len(names)) - _NAMES_SHOWN
    return (", ".join(names[:_NAMES_SHOWN]) or "none") + (f" and {rest:,} more" if rest > 0 else "")
