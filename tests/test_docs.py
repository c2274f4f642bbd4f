"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.projects import finish

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))  # tests/guides follows these.
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
RUN_BLOCKS = """
import ast, asyncio, inspect, linecache, sys

def run(code, name):
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    result = eval(compile(code, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
    if inspect.iscoroutine(result):
        asyncio.run(result)

scope = {"__name__": "__main__"}
for number, (name, code) in enumerate(ast.literal_eval(sys.argv[1])):
    if name:
        from pathlib import Path
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)
    else:
        run(code, f"<example {number + 1}>")
"""


def examples(page):
    """A block that starts with `# path` is that file. Other Python blocks are run, in order."""
    found = []
    for language, code in BLOCK.findall(page.read_text()):
        if named := FILE_NAME.match(code):
            found.append((named[1], code[named.end() :]))
        elif language == "python":
            found.append((None, code))
    return found


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, sandbox):
    blocks = examples(page)
    modules = [name[:-3] for name, _ in blocks if name and re.fullmatch(r"(?!test_)\w+\.py", name)]
    blocks += [(None, f"import {module}") for module in modules if module != "conftest"]
    command = [*sandbox.interpreter(), "-c", RUN_BLOCKS, repr(blocks)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    finish(subprocess.Popen(command, env=sandbox.env, **output), exit=0)


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h).replace(" ", "-") for h in headings], link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []
