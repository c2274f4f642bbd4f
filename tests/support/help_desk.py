"""A small project with judges of every kind, run in the test's process, with its pages."""

import asyncio
import threading
from contextlib import closing, contextmanager
from importlib import import_module

from assay.config import load_project
from assay.server.pages.local import ProjectSite
from assay.server.serving import Server, listen
from assay.workflows.browsing.project import ProjectResults
from tests.support.pages import Pages

EVALS = """
from assay import (
    Eval, FakeModel, conversation, each_turn, faithfulness, graph, judge, llm, op
)

def says(verdict):
    return FakeModel({"reason": "the judge's private thought", "verdict": verdict})

@op
def retrieve(question):
    return f"Passage for {question}"

@graph
def answer(question):
    retrieve(question)
    return {"reply": f"Reply to {question}", "scratch": "private notes"}

def passages(trace):
    return [trace.first("retrieve").outputs.upper()]

async def homemade(output):
    return "PASS" in await llm(says("PASS"))(f"Is it brief? {output['reply']}")

def known_order(row):
    return "order" in row

polite = judge(says("PASS"), "The reply is polite.", name="polite")
replies = Eval("replies", answer, "dataset:questions", [polite, known_order])
kinds = Eval("kinds", answer, "dataset:questions", [
    faithfulness(says("PASS"), context=passages, field="reply"),
    judge(says("PASS"), "It fits the order.", name="fits", show=["row", "trace_summary"]),
    judge(says("curt"), "Its tone.", name="tone", labels=["warm", "curt", "rude"],
          pass_labels=["warm", "curt"]),
    judge(says("no label"), "It is never read.", name="broken"),
    homemade,
])
lengths = Eval("lengths", len, "dataset:questions", [known_order])
chats = Eval("chats", lambda messages: "Gladly.", "dataset:chats", [polite])
talks = Eval("talks", conversation(lambda messages: f"Answer {len(messages)}"),
             [{"id": "talk", "input": {"turns": ["Hello", "Goodbye"]}}],
             [each_turn(polite, name="polite")])
"""
MESSAGES = [
    {"role": role, "content": f"Message {number}\n" + "and more\n" * 8}
    for number, role in enumerate(["user", "assistant"] * 3 + ["user"])
]


def write_help_desk(box, store=None):
    """`store` is the setting of its score store."""
    box.write("evals.py", EVALS)
    rows = [{"id": f"c{n}", "input": f"ask {n}", "order": {"sku": f"hat-{n}"}} for n in range(4)]
    box.cases(rows, "questions")
    box.cases([{"id": "chat", "input": MESSAGES}], "chats")
    table = "".join(f'{key} = "{value}"\n' for key, value in (store or {}).items())
    box.write("assay.toml", table and f'scores = "score_store:own"\n[score_store.own]\n{table}')


class HelpDesk(Pages):
    def run(self, name):
        """Runs an eval, and gives the path of its page."""
        self.last = getattr(import_module("evals"), name).run_sync()
        return f"/runs/{self.last.run_id}"


@contextmanager
def help_desk(box, store=None):
    """`box` must be the `sandbox` fixture."""
    write_help_desk(box, store)
    listener, url = listen("127.0.0.1", 0)
    with listener, closing(ProjectResults(load_project(box.root))) as results:
        server = Server(ProjectSite(results).router(), proxy_headers=False)
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])), daemon=True)
        thread.start()
        try:
            yield HelpDesk(url)
        finally:
            server.should_exit = True
            thread.join(60)


def sign_in(page, org):
    """In a browser, on whichever page asks for it."""
    page.get_by_label("API key or token").fill(org.key)
    page.get_by_role("button", name="Sign in").click()
