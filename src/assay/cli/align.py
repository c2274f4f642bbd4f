"""`assay align`."""

from pathlib import Path

import click

from assay.cli.shared import print_line, print_table
from assay.core.experiments import Experiment
from assay.core.jsonform import preview
from assay.core.text import counted
from assay.reports import wording as say
from assay.reports.text import clip
from assay.stats import Agreement
from assay.workflows.labelling.agreement import AlignmentResult, Disagreement
from assay.workflows.labelling.alignment import open_judge
from assay.workflows.labelling.labels import MIN_SAMPLE, Sample

_FILE = click.Path(dir_okay=False, path_type=Path)
_DISAGREEMENTS = 10


@click.command()
@click.argument("judge", metavar="judge:NAME")
@click.option("--run", metavar="RUN", help="The run to label, and whose version to check.")
@click.option("--labels", type=_FILE, help="First store the labels in this CSV or JSONL file.")
@click.option(
    "--encoding", "add_labels_encoding", metavar="NAME", help="Its encoding, if not Unicode."
)
@click.option("--author", help="Whose labels they are, where the file does not say.")
@click.option("--export", type=_FILE, help="Only write a random sample to this CSV, to label.")
@click.option("--sample", "size", default=100, metavar="N", help="How many to export (100).")
@click.option("--all", "everything", is_flag=True, help="List every disagreement.")
def align(
    judge: str,
    run: str | None,
    labels: Path | None,
    add_labels_encoding: str | None,
    author: str | None,
    export: Path | None,
    size: int,
    everything: bool,
) -> None:
    """Check a judge against people's labels, and record the result.

    Exit 0 when it is validated, 1 when it is not, and 2 when no label could be paired.
    """
    if labels and export:
        raise click.UsageError("Give --labels or --export, one at a time.")
    with open_judge(judge, run, None) as subject:
        if export is not None:
            source, written = subject.export(export, size)
            print_line(f"Wrote {counted(written, 'trial')} of run {source.run_id} to {export}.")
            print_line("From the top down, write pass or fail in its label column. Then run:")
            print_line(f"  assay align judge:{subject.name} --labels {export}")
            return
        if labels is not None:
            stored = subject.add_labels(labels, author, add_labels_encoding)
            print_line(f"Stored {counted(stored, 'label')}.")
        result = subject.measure()
        if (record := result.as_record()) is None or result.agreement is None:
            _print_unpaired(result)
            raise SystemExit(result.exit_code)
        subject.store.put_alignment(record)
        sampled = subject.sample()
    _print_agreement(result, result.agreement)
    if sampled is not None:
        _print_sample(result.judge, *sampled)
    _print_disagreements(result.disagreements, None if everything else _DISAGREEMENTS)
    raise SystemExit(result.exit_code)


def _print_unpaired(result: AlignmentResult) -> None:
    judge = f"{result.judge!r} (version {result.version[:8]})"
    print_line(f"Error: No label could be paired with a verdict of {judge}.", err=True)
    start = f"Start with `assay align judge:{result.judge} --export labels.csv`."
    for line in _left_out(result) or [start]:
        print_line(f"  {line}", err=True)


def _left_out(result: AlignmentResult) -> list[str]:
    lines = []
    if result.repeated:
        lines.append(f"Counted once: {counted(result.repeated, 'label')} on a repeated output.")
    if result.unpaired:
        lines.append(
            f"Left out: {counted(result.unpaired, 'label')} with no verdict of this version, "
            "or meaning neither pass nor fail."
        )
    return lines + [
        f"This version has not judged the labelled run {run}: `assay rescore {run} --judges`."
        for run in result.unjudged_runs[-3:]
    ]


def _print_agreement(result: AlignmentResult, found: Agreement) -> None:
    verdict = "ALIGNED" if result.validated else "UNVALIDATED JUDGE"
    outputs = counted(found.n, "labelled output")
    print_line(f"{verdict}  {result.judge}, version {result.version[:8]}, on {outputs}")
    for line in (*result.shortfalls, *_left_out(result)):
        print_line(f"  {line}")
    kappa = ["undefined", "both gave one and the same verdict throughout"]
    if found.kappa is not None:
        kappa = [f"{found.kappa:.4f}", f"95% interval {found.kappa_lo:.2f} to {found.kappa_hi:.2f}"]
    print_line()
    print_table(
        [
            ["  kappa", *kappa],
            ["  TPR", _share(found.tpr), "PASS where people say PASS"],
            ["  TNR", _share(found.tnr), "FAIL where people say FAIL"],
            ["  accuracy", _share(found.accuracy), ""],
        ]
    )
    print_line()
    print_table(
        [
            ["", "people PASS", "people FAIL"],
            ["  judge PASS", f"{found.true_pass:>11,}", f"{found.false_pass:>11,}"],
            ["  judge FAIL", f"{found.false_fail:>11,}", f"{found.true_fail:>11,}"],
        ]
    )


def _share(share: float | None) -> str:
    return "undefined" if share is None else say.percent(share)


def _print_sample(judge: str, run: Experiment, sample: Sample) -> None:
    print_line()
    print_line(f"Pass rate of run {run.run_id}")
    rates = {"  raw": run.metrics.get(judge), "  corrected": sample.corrected}
    rows = [[name, say.percent(r.mean), say.interval(r)] for name, r in rates.items() if r]
    print_table(rows or [["  none"]])
    labels = counted(sample.size, "label")
    if sample.corrected is not None:
        print_line(f"  The correction rests on a random sample of {labels}.")
    else:
        print_line(
            f"  A correction needs a random sample of {MIN_SAMPLE} labels, and there are "
            f"{sample.size}. Label the rows of --export from the top down."
        )
    if sample.others and sample.next is not None:
        print_line(
            f"  The sample ends at case {sample.next[0]!r}, repeat {sample.next[1]}, which has no "
            f"label. That leaves out {counted(sample.others, 'label')}."
        )


def _print_disagreements(found: tuple[Disagreement, ...], limit: int | None) -> None:
    if found:
        print_line()
        print_line(f"Disagreements ({len(found):,})")
    for each in found[:limit]:
        sides = "judge PASS, people FAIL" if each.judge_passed else "judge FAIL, people PASS"
        print_line(f"  {each.item.trace_id}  {sides}")
        details = {
            "input": preview(each.item.case.input),
            "output": preview(each.item.trial.whole_output),
            "judge": each.reason,
            "people": each.comment,
        }
        print_table([[f"    {name}", clip(text, 300)] for name, text in details.items() if text])
    if limit is not None and len(found) > limit:
        print_line(f"  Not shown: {len(found) - limit:,} more (see --all).")
