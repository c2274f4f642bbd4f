"""The pages of applications that stream or call tools, and of runs that are only in a store."""

import shutil

import openai

from assay import Eval, exact
from tests.support.model_server import ModelServer, Say
from tests.support.pages import project_pages, words
from tests.support.projects import numbered


def test_tool_calls_that_only_the_models_requests_show_are_steps(sandbox):
    def model(seen):
        return "Done." if len(seen.body["messages"]) > 1 else Say(None, [("find", {"id": "A1"})])

    def agent(_):
        messages = [{"role": "user", "content": "Hi"}]
        asked = client.chat.completions.create(model="m", messages=messages).choices[0].message
        result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "shipped"}
        client.chat.completions.create(model="m", messages=[*messages, asked, result])
        return 0

    with ModelServer(model) as server, openai.OpenAI(base_url=server.url, api_key="x") as client:
        run = Eval("e", agent, numbered(1), [exact()]).run_sync()
    with project_pages(sandbox) as pages:
        page = pages.page(f"/runs/{run.run_id}/case?id=c0")
    steps = page.xpath("//div[@class='waterfall']/details")
    assert [words(step.xpath(".//b")[0]) for step in steps] == ["m", "find", "m"]
    assert "A1" in words(steps[1]) and "shipped" in words(steps[1])
    assert "1 tool call" in words(page)


def test_a_streamed_output_is_shown_and_found_as_one_text(sandbox):
    run = Eval("e", lambda _: iter(["Hap", "py to help"]), numbered(1), [exact()]).run_sync()
    with project_pages(sandbox) as pages:
        assert "Happy to help" in pages.text(f"/runs/{run.run_id}/case?id=c0")
        assert "Happy to help" in pages.text(f"/runs/{run.run_id}", q="happy")


def test_a_run_that_is_only_in_a_files_store_is_read_without_indexing_its_trials(sandbox):
    sandbox.write(
        "assay.toml",
        'scores = "score_store:kept"\n[score_store.kept]\nbackend = "files"\npath = "kept"',
    )
    run = Eval("e", lambda n: f"said {n}", numbered(3), [exact()]).run_sync()
    shutil.rmtree(run.path)
    with project_pages(sandbox) as pages:
        assert "said 2" in pages.text(f"/runs/{run.run_id}")
        assert "said 1" in pages.text(f"/runs/{run.run_id}/case?id=c1")
    assert not any(b"said 2" in path.read_bytes() for path in sandbox.root.glob("kept/index*"))
