"""Small run records to put in score stores."""

from msgspec.structs import replace

from assay.core.cases import Case, case_hash
from assay.core.experiments import Experiment, Fingerprint
from assay.core.jsonform import encode
from assay.core.results import GateResult, Summary
from assay.core.spans import Span, Usage
from assay.core.trials import Trial, Verdict
from assay.stores.record import Record

START = 1_790_000_000.0
AWKWARD = 'it\'s "a"; DROP TABLE assay_scores; -- %s %(x)s {y:String} ? \\ \0 \1\2 \n ../é 日本 🙂'


def case(id, input="hello", **fields):
    return Case(id, input, case_hash(input), **fields)


def trial(id, status="pass", repeat=0, output="hi", **fields):
    verdict = Verdict(status, {"pass": 1.0, "fail": 0.0}.get(status))
    fields = {"checks": {"exact": verdict}, "start": START, "duration_ms": 5.0, **fields}
    return Trial(id, repeat, case_hash("hello"), status, output=output, **fields)


def span(op_id, start=START, duration_ms=10.0, op_type="op", **fields):
    return Span(op_id, op_id, op_id, op_type, start, duration_ms, **fields)


def call(op_id, model="small", usd=0.25, **fields):
    usage = Usage(1, 100, 20, priced_usd=usd or 0.0, unpriced=int(usd is None))
    return span(op_id, op_type="llm", model=model, provider="openai", usage=usage, **fields)


def experiment(run_id="run-1", eval="replies", **fields):
    fingerprint = Fingerprint(evaluators={"exact": "v1"})
    fields = {"started_at": START, "dataset": "replies", "fingerprint": fingerprint, **fields}
    return Experiment(run_id=run_id, eval=eval, **fields)


def begin(folder, cases, **fields):
    """A record as it is when its run starts."""
    folder.mkdir(parents=True)
    (folder / "cases.jsonl").write_bytes(lines(cases))
    (folder / "trials.jsonl").touch()
    save(folder, experiment(**fields))


def lines(rows):
    return b"".join(encode(row) + b"\n" for row in rows)


def append(folder, trials):
    with (folder / "trials.jsonl").open("ab") as journal:
        journal.write(lines(trials))


def save(folder, experiment):
    (folder / "draft").write_bytes(encode(experiment))
    (folder / "draft").replace(folder / "run.json")


def end(folder):
    record = Record(folder)
    running = replace(record.experiment, status="running", summary=None)
    save(folder, running)
    tally = Record(folder).tally
    passed, failed, errored = (tally.statuses.count(code) for code in (1, 2, 3))
    summary = Summary(
        cases=len(tally.roster),
        trials=passed + failed + errored,
        planned=tally.planned,
        passed=passed,
        failed=failed,
        errored=errored,
        pass_rate=passed / tally.planned,
        checks={},
        median_ms=5.0,
        p95_ms=5.0,
    )
    ending = {"summary": summary, "gate": GateResult("pass", 0, ()), "retries": tally.retries}
    save(folder, replace(running, status="finished", finished_at=START + 1, **ending))
    return Record(folder)


def finished_record(folder, trials, cases=None, **fields):
    if cases is None:
        cases = [case(id) for id in dict.fromkeys(trial.case for trial in trials)]
    versions = {check: "v1" for trial in trials for check in trial.checks}
    begin(folder, cases, **{"fingerprint": Fingerprint(evaluators=versions), **fields})
    append(folder, trials)
    return end(folder)
