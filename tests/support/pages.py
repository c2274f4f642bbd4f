"""A project with something of everything to look at, and its pages on loopback."""

import json
import re
from contextlib import contextmanager

import requests
from lxml import html

from tests.support.forking import FOR_COMMANDS, FOR_SERVERS
from tests.support.model_server import ModelServer, verdict
from tests.support.reporting import HOSTILE

ODD_IDS = [*HOSTILE, "..", "a/b?c=d&e#f%20", "=1+1", '" onfocus="alert(1)', "{{ 7 * 7 }}"]
JUDGE_REASON = "the judge's private thought"

EVALS = """
import os

from assay import Eval, Gate, exact, graph, judge, llm, op

BROKEN = "BROKEN" in os.environ
calls = {}

@op(type="tool")
def look_up(order):
    return {"order": order}

@graph
async def reply(number):
    look_up(number)
    await llm("llm:writer")("hello")
    wrong = number < 25 if BROKEN else number == 59
    tone = "Go away." if number % 3 == 0 else "Thank you."
    return f"Order {number} is {'lost' if wrong else 'coming'}. {tone}"

def arrives(output):
    return {"passed": "coming" in output, "reason": f"it said: {output}"}

def wobbly(number):
    calls[number] = calls.get(number, 0) + 1
    if number == 0:
        raise RuntimeError("no such order")
    return -1 if number % 2 and calls[number] == 2 else number

def quoting(input, output):
    return {"passed": not output.endswith("!") and "broken=True" not in output, "reason": input}

polite = judge("llm:judge", "The reply is polite.", name="polite")
shop = Eval("shop", reply, "dataset:shop", [arrives, polite],
            gate=Gate(tolerance=0.05, metrics=["arrives"]))
flaky = Eval("flaky", wobbly, "dataset:numbers", [exact()], repeats=3, concurrency=1)
odd = Eval("odd ones", lambda text: text + "!" * BROKEN, "dataset:odd", [quoting],
           gate=Gate(tolerance=0.05))
long = Eval("long", lambda _: "word " * 100_000 + f"broken={BROKEN} " + "word " * 100_000,
            [{"id": "long", "input": "x"}], [quoting], gate=Gate(tolerance=0.05))
"""


def _model(seen):
    if seen.body["model"] != "judge":
        return "hi"
    return verdict("FAIL" if "Go away" in seen.prompt else "PASS", JUDGE_REASON)


def build_project(box, *names):
    """Runs each eval, and then runs it broken against that. Gives the two runs' ids by name."""
    box.write("evals.py", EVALS)
    shop = [{"id": f"c{n}", "input": n, "tags": ["odd" if n % 2 else "even"]} for n in range(60)]
    box.cases([row | {"expected": "coming"} for row in shop], "shop")
    box.cases([row | {"expected": row["input"]} for row in shop], "numbers")
    box.cases([{"id": t, "input": t, "expected": t, "tags": [t]} for t in ODD_IDS], "odd")
    runs = {}
    with ModelServer(_model) as server:
        prices = {"input": 1000, "output": 1000}
        box.write("assay.toml", server.table("judge") + server.table("writer", prices=prices))
        for name in names:
            runs[name] = [_run(box, name)]
            if name != "flaky":
                box.env["BROKEN"] = "1"
                baseline = ("--baseline", runs[name][0], "--no-cache", "--report", "html")
                runs[name].append(_run(box, name, *baseline))
                del box.env["BROKEN"]
    return runs


def _run(box, name, *options):
    arguments = ("run", name, *options, "--report", "json", "--out", name)
    printed = box.start(*arguments, forked=FOR_COMMANDS).communicate()[0]
    assert "Wrote" in printed, printed
    return json.loads((box.root / name / "experiment.json").read_text())["run_id"]


class Pages:
    """A client that sends what a browser on these pages would."""

    def __init__(self, url):
        self.url = url
        self.origin = url.removesuffix("/ui")
        self.session = requests.Session()
        self.session.trust_env = False

    def send(self, path, form=None, headers=None, **query):
        """`path` is under the pages, or is a link from one of them."""
        url = (self.origin if path.startswith("/ui/") else self.url) + path
        headers = {"Origin": self.origin} if headers is None and form is not None else headers
        method = "GET" if form is None else "POST"
        return self.session.request(method, url, query, form, headers, timeout=90)

    def page(self, path, form=None, code=200, **query):
        response = self.send(path, form, **query)
        assert response.status_code == code, response.text
        return html.fromstring(response.text)

    def text(self, path, form=None, code=200, **query):
        return words(self.page(path, form, code, **query))


def words(element):
    return " ".join(element.text_content().split())


def listed(page):
    """The cases in a run's table."""
    return page.xpath("//table[contains(@class, 'listing')]//th//a/text()")


@contextmanager
def project_pages(box):
    with box.start("ui", "--port", "0", forked=FOR_SERVERS) as process:
        try:
            line = process.stdout.readline()
            found = re.search(r"http://\S+", line)
            assert found, line + process.stdout.read()
            yield Pages(found[0])
        finally:
            process.terminate()
