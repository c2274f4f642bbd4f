"""How reports say what was replayed, and what the model saw differently."""

from collections.abc import Iterator

from assay.core.experiments import Experiment
from assay.core.replays import RequestChange
from assay.core.text import counted
from assay.reports import wording as say
from assay.reports.blocks import Card, Facts, Section, Text, Tone, literal, more

_LINES: dict[str, tuple[str, Tone]] = {"@": ("in", "quiet"), "-": ("-", "bad"), "+": ("+", "good")}
_WITHOUT_A_DIFF = {
    "added": "The replayed run has no record of such a call.",
    "reauthorised": "The request is the same, but its credentials are not. Such calls are live "
    "until the provider has accepted one.",
    "unanswered": "The request is the same, but its reply was an error, retried, unfinished or "
    "masked, or its server or transport may run this project's code.",
}


def replay_headlines(run: Experiment) -> Iterator[Text]:
    """What must be read with the verdict: part of the evidence is from another day."""
    if run.replay is None:
        return
    used = run.cost.total
    text = f"Replayed {used.replayed:,} of {counted(used.calls, 'model call')}"
    text += f" from run {run.replay.source}"
    if used.replayed_usd:
        text += f", which saved {'at least ' * bool(used.unpriced)}{say.dollars(used.replayed_usd)}"
    yield Text(f"{text}.")
    if used.replayed and run.summary and run.summary.errored:
        yield Text(
            "A replayed response has none of the provider's headers. If the errors come from "
            "reading one, run without replay."
        )
    for server in run.replay.live_servers:
        yield Text(
            f"Calls to {server} were live, since it may run this project's code. If it runs none, "
            f'add shared_services = ["{server}"] to assay.toml.',
            "warning",
        )
    for change in run.replay.changes:
        if change.volatile is not None:
            then, now = change.volatile
            yield Text(
                f"A time or a random id defeats replay: {_whose(change)} in case {change.case!r} "
                f"differs only as {then} does from {now}. Give it a fixed value in evals.",
                "warning",
            )
            break


def replay_sections(run: Experiment, limit: int) -> Iterator[Section]:
    if run.replay is None or not (changes := run.replay.changes):
        return
    live = counted(run.replay.live_trials, "trial")
    yield Section(
        f"What the model saw differently ({live} made live calls)",
        [_card(change) for change in changes[:limit]],
        more(len(changes), limit, "difference"),
    )


def _card(change: RequestChange) -> Card:
    rows = [
        (Text(_LINES[line[0]][0], "quiet"), literal(line[1:], _LINES[line[0]][1]))
        for line in change.diff
    ]
    if change.check is not None:
        rows.insert(0, (Text("judge", "quiet"), literal(change.check)))
    if not change.diff:
        why = _WITHOUT_A_DIFF.get(change.kind, "It differs in its form, or in what is masked.")
        rows.append((Text("why", "quiet"), Text(why)))
    remark = f"call {change.call:,}"
    if change.cases > 1:
        remark += f", and likewise in {counted(change.cases - 1, 'more case')}"
    return Card(literal(change.case), remark, Facts(rows))


def _whose(change: RequestChange) -> str:
    return f"call {change.call:,}" + (f" of {change.check!r}" if change.check else "")
