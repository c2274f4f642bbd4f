"""Finds the set-up that this branch has changed, which ran once for both sides.

What a script did before Assay started cannot be watched. So any step that the branch changed or
took out is doubted, whatever it does.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from assay.core.git import git, git_grep
from assay.workflows.project.tree import is_dependency_file
from assay.workflows.workers.branch_changes import ChangedFile, words_of

_SCRIPT = re.compile(
    r"(?i)(.*/)?(.*\.(sh|bash|mk|patch)|(GNU)?makefile|justfile|dockerfile|action\.ya?ml|\.envrc)"
)
_SHELL = re.compile(rb"#!.*\b(ba|z)?sh\b")
_TOOLS = {"Dockerfile": ("docker", " build ", "container:"), "Makefile": ("make",)}
"""How the files are reached that nothing needs to name."""
_PIPELINES = (".github/*.y*ml", ".gitlab*.y*ml")
_NO_STEP = re.compile(rb"$|#|(- )?(name|uses):|.*assay run")


def changed_scripts(
    unread: Iterable[ChangedFile], worktree: Path, imported: Iterable[str]
) -> Iterator[str]:
    """`imported` has the top-level names that the old code loaded from installed packages."""
    packages = {os.fsencode(name.lower()) for name in imported}
    found = git_grep(worktree, "--cached", "-iw", "assay", "--", *_PIPELINES)
    pipelines = {name: git(worktree, "show", f":{name}") for name in found}
    for change in unread:
        is_step = not all(map(_NO_STEP.match, _changed_lines(change, pipelines, packages)))
        if is_step and _may_have_run(change, worktree, pipelines):
            yield (
                f"This branch changed a step of {change.name}, which may have set up both sides. "
                "Run the eval on the merge-base with its own set-up, which stores a baseline."
            )


def _may_have_run(change: ChangedFile, worktree: Path, pipelines: Mapping[str, bytes]) -> bool:
    """On a laptop anything may have. A pipeline's job runs only what something names."""
    is_in_job = pipelines and ("GITHUB_ACTIONS" in os.environ or "GITLAB_CI" in os.environ)
    path = PurePosixPath(change.name)
    tool = _TOOLS.get(path.name)
    if not (is_in_job and (tool or path.suffix == ".sh")):
        return True
    names = tool[:1] if tool else [path.stem, f"{path.parent.name}/*"]
    # A pipeline may also reach it by a pattern, or by another workflow.
    ways = [*names, *(tool or (f"{path.parent.name}/", "*.sh")), "workflows/"]
    steps = re.sub(rb"(?m)^\s*#.*", b"", b"\n".join(pipelines.values())).lower()
    if any(os.fsencode(way.lower()) in steps for way in ways):
        return True
    others = (f":!{path}", ":!*.md", ":!*ignore", ":!.github/workflows")
    return bool(git_grep(worktree, "--cached", "-iF", *(f"-e{x}" for x in names), "--", *others))


def _changed_lines(
    change: ChangedFile, pipelines: Mapping[str, bytes], packages: set[bytes]
) -> Iterable[bytes]:
    if is_dependency_file(change.name):  # A package with a name is looked for by that.
        return (x for x in change.removed_lines if x.startswith((b"-e", b"-r", b"-c", b"./")))
    is_script = change.name in pipelines or _SCRIPT.fullmatch(change.name)
    is_input = not change.name.endswith((".py", ".md")) and any(
        os.fsencode(change.path.name) in text for text in pipelines.values()
    )
    if not (change.old and (is_script or is_input or _SHELL.match(change.old))):
        return ()
    installs = (x for x in change.added_lines if b"install" in x and words_of(x.lower()) & packages)
    return (*change.removed_lines, *installs)
