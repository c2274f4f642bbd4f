"""Labelling a run's trials one at a time, in its random order."""

from itertools import takewhile

from msgspec import Struct

from assay.core.errors import UsageError
from assay.stores import Item
from assay.workflows.browsing.cases import find_item
from assay.workflows.browsing.results import NotFoundError, Results
from assay.workflows.catalog.run import Run, TrialKey
from assay.workflows.labelling.agreement import (
    AlignmentResult,
    Labelled,
    measure_alignment,
    output_key,
    pair_labels,
)
from assay.workflows.labelling.labels import (
    Review,
    Sample,
    labelled_sample,
    labels_on,
    new_label,
    people_pass,
    review_of,
)


class Desk(Struct, frozen=True):
    """Where one person stands in a review."""

    trial: TrialKey | None
    """None when nothing is left to label."""
    item: Item | None
    labels: Labelled | None
    """Everyone's, if `trial` has any."""
    own: dict[TrialKey, bool]
    """This person's labels in the run, of which the latest is last."""
    previous: TrialKey | None
    """The trial before `trial`, among those that they labelled."""
    labelled: int
    total: int
    errored: int
    """Trials on which the judge gave no verdict. They say nothing of how well it agrees."""
    sample: Sample
    alignment: AlignmentResult
    disputed: list[Item]
    """The outputs on which people differ."""


def open_desk(
    results: Results, run: Run, judge: str, author: str | None, chosen: TrialKey | None
) -> Desk:
    """At the first trial that nobody has labelled, unless one is `chosen` to be looked at again."""
    review, store, experiment = _review(run, judge), results.label_store(run), run.experiment
    labels = labels_on(experiment, store, judge)
    done = {key for key in labels if people_pass(labels[key], review.categories) is not None}
    judged = [key for key, status in review.statuses.items() if status != "error"]
    waiting = [key for key in judged if key not in done]
    trial = review.trial(experiment, *chosen) if chosen else next(iter(waiting), None)
    item = find_item(run, *trial) if trial else None
    mine = [(key, score) for key in labels for score in labels[key] if score.author == author]
    own: dict[TrialKey, bool] = {}
    for key, score in sorted(mine, key=lambda pair: pair[1].timestamp):
        if (passed := people_pass([score], review.categories)) is not None:
            own.pop(key, None)
            own[key] = passed
    earlier = takewhile(lambda key: key != trial, review.statuses)
    version = experiment.fingerprint.evaluators[judge]
    alignment, outputs = pair_labels(store, judge, version, results.view)
    given = None
    if item and trial in done:
        given = outputs.get(output_key(item)) or Labelled(item, labels[trial], review.categories)
    return Desk(
        trial=trial,
        item=item,
        labels=given,
        own=own,
        previous=next((key for key in reversed(list(earlier)) if key in own), None),
        labelled=len(judged) - len(waiting),
        total=len(judged),
        errored=len(review.statuses) - len(judged),
        sample=labelled_sample(run, judge, labels),
        alignment=alignment,
        disputed=[output.item for output in outputs.values() if output.is_disputed],
    )


def labels_given(results: Results, run: Run, item: Item) -> dict[str, Labelled | None]:
    """People's labels on a trial, for each judge on whose behalf it can be labelled."""
    trial, found = (item.trial.case, item.trial.repeat), dict[str, Labelled | None]()
    for judge in run.judges:
        if judge in item.trial.checks and item.trial.checks[judge].status != "skip":
            has_any = trial in labels_on(run.experiment, results.label_store(run), judge)
            found[judge] = open_desk(results, run, judge, None, trial).labels if has_any else None
    return found


def give_label(
    results: Results, run: Run, judge: str, trial: TrialKey, passed: bool, author: str | None
) -> None:
    """Store a label, and record the judge's alignment as `assay align` would find it now."""
    experiment = run.experiment
    trial = _review(run, judge).trial(experiment, *trial)
    store = results.label_store(run, writing=True)
    store.put_scores([new_label(experiment, judge, trial, passed, author=author)])
    found = measure_alignment(store, judge, experiment.fingerprint.evaluators[judge], results.view)
    if record := found.as_record():
        store.put_alignment(record)


def _review(run: Run, judge: str) -> Review:
    if run.experiment.status == "running":
        raise UsageError("This run has not ended. Its outputs can be labelled once it has.")
    if judge not in run.experiment.judges:
        raise NotFoundError(f"This run has no judge {judge[:200]!r}.")
    return review_of(run, judge)
