"""People's labels on a run's trials, and the random order in which to give them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import takewhile
from threading import Lock

from cachetools import LRUCache, cached
from msgspec import Struct
from msgspec.structs import replace

from assay.core.errors import StoreError, UsageError
from assay.core.experiments import Experiment
from assay.core.jsonform import preview
from assay.core.redaction import redact
from assay.core.results import Estimate
from assay.core.scores import Score
from assay.core.trials import CheckStatus
from assay.evaluators.verdicts import Grading
from assay.stats import corrected_rate
from assay.stores import ScoreFilter, ScoreStore
from assay.stores.record import TrialLine
from assay.workflows.catalog.run import Run, TrialKey

MIN_SAMPLE = 20
"""A corrected rate from fewer labels is too wide to say anything."""

_WORDS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0", "0.0"), False),
}


def source_id(run: Experiment) -> str:
    """The run that produced the outputs. Its labels hold for every rescore of it."""
    return run.rescored_from or run.run_id


def new_label(
    run: Experiment,
    judge: str,
    trial: TrialKey,
    passed: bool,
    *,
    author: str | None = None,
    comment: str | None = None,
) -> Score:
    """A label to give to `store.put_scores`. It replaces the same author's earlier one."""
    return Score.human(
        judge,
        passed,
        run_id=source_id(run),
        case=trial[0],
        repeat=trial[1],
        author=author,
        comment=comment and redact(comment),
        dataset=run.dataset or None,
    )


def labels_by_run(store: ScoreStore, judge: str) -> dict[str, dict[TrialKey, list[Score]]]:
    """A judge's labels, by `source_id` and then by trial."""
    sources: dict[str, str] = {}
    found: dict[str, dict[TrialKey, list[Score]]] = {}
    for score in store.stream(ScoreFilter(name=judge, source="human")):
        if score.run_id is None or score.case is None or score.target not in ("item", "trace"):
            continue
        if score.run_id not in sources:
            run = store.find_experiment(score.run_id)
            sources[score.run_id] = source_id(run) if run else score.run_id
        trials = found.setdefault(sources[score.run_id], {})
        trials.setdefault((score.case, score.repeat), []).append(score)
    return found


def labels_on(run: Experiment, store: ScoreStore, judge: str) -> dict[TrialKey, list[Score]]:
    """A judge's labels on the outputs of one run."""
    return labels_by_run(store, judge).get(source_id(run), {})


def _word_passes(word: str, categories: Mapping[str, bool]) -> bool | None:
    """What one of the judge's categories, or a word such as "pass", means. None if neither."""
    word = word.strip().casefold()
    return categories.get(word, _WORDS.get(word))


class Vote(Struct, frozen=True):
    """One person's latest label."""

    author: str | None
    passed: bool
    comment: str | None


def votes_in(scores: Iterable[Score], categories: Mapping[str, bool]) -> list[Vote]:
    """Newest first."""
    votes: dict[str | None, Vote] = {}
    for score in sorted(scores, key=lambda score: -score.timestamp):
        if (passed := _passes(score, categories)) is not None:
            votes.setdefault(score.author, Vote(score.author, passed, score.comment))
    return list(votes.values())


def people_pass(scores: Iterable[Score], categories: Mapping[str, bool]) -> bool | None:
    """The majority of each person's latest label. The latest of all breaks a tie."""
    votes = [vote.passed for vote in votes_in(scores, categories)]
    lead = 2 * sum(votes) - len(votes)
    return lead > 0 if lead else next(iter(votes), None)


def _passes(score: Score, categories: Mapping[str, bool]) -> bool | None:
    if score.passed is not None:
        return score.passed
    if score.label is not None:
        return _word_passes(score.label, categories)
    in_range = score.value is not None and 0 <= score.value <= 1
    return (score.value or 0) >= Grading().pass_mark if in_range else None


class Review(Struct, frozen=True):
    """What one judge said in one run, in the run's random order."""

    statuses: dict[TrialKey, CheckStatus]
    """Every trial that has an output, unless the judge skipped it."""
    cases: int
    """This many trials come first, and are each of a different case."""
    categories: dict[str, bool]
    """Whether each label that the judge gave is a pass, by its folded name."""

    def trial(self, run: Experiment, case: str, repeat: int | None) -> TrialKey:
        """The trial that a label names, if it is one that can be labelled."""
        if repeat is None and run.repeats > 1:
            raise UsageError(
                f"The run has {run.repeats} repeats. Say which repeat of case {case!r} was "
                "labelled, counting from 0."
            )
        if (case, repeat or 0) not in self.statuses:
            raise UsageError(
                f"The judge saw no output of case {case!r}, repeat {repeat or 0}, "
                f"in run {run.run_id}."
            )
        return case, repeat or 0

    def meaning(self, word: str) -> bool:
        passed = _word_passes(word, self.categories)
        if passed is None:
            known = ", ".join(dict.fromkeys(["pass", "fail", *self.categories]))
            raise UsageError(f"The label {preview(word, 60)} is not one of {known}.")
        return passed


class Sample(Struct, frozen=True):
    """The labels that are a random sample of a run, and what they say."""

    size: int
    corrected: Estimate | None
    """None for a sample under `MIN_SAMPLE` that is not the whole run."""
    next: TrialKey | None
    """The unlabelled trial that the sample ends at."""
    others: int
    """The run's labels outside the sample."""
    needed: int = MIN_SAMPLE


def labelled_sample(run: Run, judge: str, labels: Mapping[TrialKey, list[Score]]) -> Sample:
    """Only an unbroken start of the review order counts: any other label was someone's choice."""
    review = review_of(run, judge)
    people = {trial: people_pass(scores, review.categories) for trial, scores in labels.items()}
    first_round = list(review.statuses)[: review.cases]
    judged = [trial for trial in first_round if review.statuses[trial] != "error"]
    sample = list(takewhile(lambda trial: people.get(trial) is not None, judged))
    corrected, needed = None, min(MIN_SAMPLE, len(judged))
    if sample and len(sample) >= needed:
        counts = run.summary.checks[judge]
        # An errored trial stays in the denominator as not passing, as in the raw rate.
        share = 1 - counts.errored / (counts.passed + counts.failed + counts.errored)
        said = [review.statuses[trial] == "pass" for trial in sample]
        raw = _scaled(run.metrics[judge], 1 / share)
        corrected = _scaled(corrected_rate(said, [bool(people[t]) for t in sample], raw), share)
    following = judged[len(sample)] if len(sample) < len(judged) else None
    return Sample(len(sample), corrected, following, len(labels) - len(sample), needed)


def _scaled(rate: Estimate, by: float) -> Estimate:
    mean, ci_lo, ci_hi = (min(value * by, 1.0) for value in (rate.mean, rate.ci_lo, rate.ci_hi))
    return replace(rate, mean=mean, se=rate.se * by, ci_lo=ci_lo, ci_hi=ci_hi)


class _Check(Struct, gc=False):
    status: CheckStatus
    label: str | None = None


class _Line(TrialLine, gc=False):
    checks: dict[str, _Check]


@cached(LRUCache(4), key=lambda run, judge: (run.cache_key, judge), lock=Lock())
def review_of(run: Run, judge: str) -> Review:
    """The trials to label for a judge: a random repeat of every case, then a second, and so on.

    The order depends only on the run's id, so it is the same for everyone and in every rescore.
    """
    checks = {key: line.checks.get(judge) for key, line in run.stored_trials(_Line).items()}
    if run.experiment.summary is None or len(checks) < run.summary.trials:
        raise StoreError(
            f"The score store has only part of run {run.run_id}. Wait for it to end, or run "
            f"`assay publish {run.run_id}` where its record is."
        )
    statuses = {key: check.status for key, check in checks.items() if check}
    categories = {
        check.label.strip().casefold(): check.status == "pass"
        for check in checks.values()
        if check and check.label is not None
    }
    judged = (key for key in statuses if statuses[key] != "skip")
    order = _shuffled(source_id(run.experiment), judged)
    return Review({key: statuses[key] for key in order}, len(dict(order)), categories)


def _shuffled(seed: str, trials: Iterable[TrialKey]) -> list[TrialKey]:
    """Ranking by hashes keeps the order when trials are added, or finish in another order."""

    def rank(name: object) -> bytes:
        return blake2b(f"{seed}/{name}".encode(), digest_size=8).digest()

    repeats = defaultdict(list)
    for trial in trials:
        repeats[trial[0]].append(trial)
    rounds = defaultdict(list)
    for case in sorted(repeats, key=rank):
        own = repeats[case]
        if len(own) > 1:
            own.sort(key=lambda trial: rank(f"{trial[0]}#{trial[1]}"))
        for turn, trial in enumerate(own):
            rounds[turn].append(trial)
    return [trial for turn in rounds.values() for trial in turn]
