import csv
import re

import pytest

import assay
from assay.core.errors import UsageError


@pytest.fixture
def run(judged):
    return judged(["good", "bad", "good"]).run_sync()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("l.csv", b"case,label\nc0,pass\nc1,fail\nc2,\n"),
        ("l.csv", b"Round one\r\n\r\n ID ;Label;Note\r\nc0; PASS ;caf\xc3\xa9\r\nc1;No;\r\n"),
        ("l.tsv", "case\tpassed\r\nc0\tTRUE\r\nc1\t0\r\n".encode("utf-16")),
        ("l.csv", b"judge,case,label\npolite,c0,1\npolite,c1,0\nbrief,c2,1\n"),
        ("l.jsonl", b'{"case": "c0", "passed": true}\n{"id": "c1", "label": "FAIL", "repeat": 0}'),
    ],
)
def test_files_as_people_save_them_give_the_same_labels(run, sandbox, name, data):
    (sandbox.root / name).write_bytes(data)
    assert assay.add_labels("polite", name) == 2
    found = assay.align("polite").agreement
    assert (found.n, found.true_pass, found.true_fail) == (2, 1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,label\nc0,pass\nc1,maybe\n", 'line 3: The label "maybe" is not one of pass, fail'),
        ("case,label\nc0,pass\nc9,pass\n", "line 3: The judge saw no output of case 'c9'"),
        ("case,label\nc0,pass\nc0,fail\n", "line 3: line 2 gives this trial the opposite label"),
        ("case,label\nc0,pass\n,fail\n", "line 3"),
        ("case,label,repeat\nc0,pass,x\n", "line 2: repeat is a whole number"),
        ("case,label,run\nc0,pass,nightly\n", "line 2: There is no run 'nightly'"),
        ("case,grade\nc0,pass\n", "there is no 'label'"),
        ("c0,pass\nc1,fail\n", "needs a header"),
        ("case,label\nc0,\n", "has no labels"),
    ],
)
def test_a_bad_file_names_its_fault_and_stores_nothing(run, sandbox, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        assay.add_labels("polite", sandbox.write("l.csv", text))
    assert assay.align("polite").agreement is None


def test_a_label_is_never_put_on_a_guessed_run_or_repeat(judged):
    eval = judged(["good"])
    eval.run_sync()
    repeated = eval.run_sync(repeats=2)
    with pytest.raises(UsageError, match="Say which one was labelled"):
        assay.add_labels("polite", {"c0": True})
    with pytest.raises(UsageError, match="Say which repeat"):
        assay.add_labels("polite", {"c0": True}, repeated)


def test_an_exported_sample_hides_verdicts_holds_no_formula_and_reads_back(judged, sandbox):
    eval = judged([])
    texts = [
        "=1+1",
        "@SUM(A1)",
        " -2+3",
        "\t+4",
        "a;=5",
        'b\n"=6',
        "good é",
        '{"a":' + "x" * 40_000,
    ]
    ids = ["=id", "007", "1e5", "a/b#1", 'q"', " é", "x,y", "long"]
    sandbox.cases({"id": id, "input": text} for id, text in zip(ids, texts, strict=True))
    eval.run_sync()
    sandbox.assay("align", "judge:polite", "--export", "s.csv")
    path = sandbox.root / "s.csv"
    text = path.read_text("utf-8-sig")
    assert not re.search("PASS|FAIL|it seemed so", text)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(re.match(r'[\s"]*[=+\-@]', cell) for row in rows for cell in row.values())
    assert max(len(row["output"]) for row in rows) < 32_767
    with path.open("w", encoding="cp1252", newline="") as file:
        table = csv.DictWriter(file, rows[0], delimiter=";")
        table.writeheader()
        table.writerows(
            row | {"label": "pass" if "good" in row["output"] else "fail"} for row in rows
        )
    assert "exists" in sandbox.assay("align", "polite", "--export", "s.csv", exit=2)
    assert "--encoding cp1252" in sandbox.assay("align", "polite", "--labels", "s.csv", exit=2)
    printed = sandbox.assay("align", "polite", "--labels", "s.csv", "--encoding", "cp1252", exit=1)
    assert "Stored 8 labels" in printed and "1.0000" in printed
    assert "no trial left" in sandbox.assay("align", "polite", "--export", "t.csv", exit=2)


def test_every_id_comes_back_from_an_exported_sample_as_itself(judged, sandbox):
    eval = judged([])
    ids = ["a;-b", "a;'-b", "x\n=1", "q\0z", "qz", "t\r\nu", "%:q:0", "%41"]
    sandbox.cases({"id": id, "input": f"text {n}"} for n, id in enumerate(ids))
    eval.run_sync()
    sandbox.assay("align", "judge:polite", "--export", "s.csv")
    path = sandbox.root / "s.csv"
    text = path.read_text("utf-8-sig")
    assert not re.search(r'(^|[,;\t\n])[ "]*[=+\-@]', text)
    path.write_text(text.replace(",,\n", ",pass,\n"))
    assert assay.add_labels("polite", path) == len(ids)
    assert assay.align("polite").agreement.n == len(ids)


def test_a_sample_is_not_written_under_another_formats_name(judged, sandbox):
    judged(["good"]).run_sync()
    assert "s.csv" in sandbox.assay("align", "judge:polite", "--export", "s.xlsx", exit=2)
    assert not (sandbox.root / "s.xlsx").exists()


def test_a_runs_own_verdicts_are_not_taken_for_peoples(judged, sandbox):
    run = judged(["good", "bad"]).run_sync()
    frame = run.to_pandas().assign(human=[False, True]).set_index("case")
    frame.to_csv(sandbox.root / "rows.csv")
    with pytest.raises(UsageError, match="the run's own verdict"):
        assay.add_labels("polite", "rows.csv", run)
    with pytest.raises(UsageError, match="not a list"):
        assay.add_labels("polite", [False, True], run)
    assert assay.add_labels("polite", frame["human"], run) == 2
    assert assay.align("polite").kappa == -1
