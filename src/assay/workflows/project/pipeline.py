"""Writes the CI pipeline that gates all of a project's evals."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from assay.config import Project
from assay.core.errors import UsageError
from assay.core.git import GitError, git_text, repository_of
from assay.core.jsonform import as_text
from assay.core.redaction import is_secret_name
from assay.core.sources import is_project_file
from assay.workflows.project.discovery import load_evals
from assay.workflows.project.scaffold import TEMPLATES, Written, create_file

Forge = Literal["github", "gitlab"]

DEFAULT_TOLERANCE = "0.03"
GITLAB_FILE = ".gitlab-ci.yml"
GITLAB_INCLUDE = ".gitlab/assay.yml"
# What `llm()` and the providers' own SDKs read without being told to.
_PROVIDER_VARIABLES = (
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_ENDPOINT",
    "OPENAI_API_VERSION",
)
# `${NAME}` in a setting, or `api_key=os.environ["NAME"]` in the call that makes a client.
_NAMED_VARIABLE = re.compile(
    r"""(?:\$\{|\bapi_key=(?:os\.)?(?:environ\[|environ\.get\(|getenv\()["'])([A-Za-z_]\w*)""",
    re.ASCII,
)


def variables_read(project: Project, *, in_code: bool) -> list[str]:
    """The providers' usual variables, and those that the settings and the evals' modules name."""
    texts = [as_text(project.settings), *(_sources_of_evals(project) if in_code else ())]
    named = {name for text in texts for name in _NAMED_VARIABLE.findall(text)}
    # GitHub supplies these itself, and no secret can have such a name.
    own = sorted(name for name in named if not name.upper().startswith(("GITHUB_", "RUNNER_")))
    return list(dict.fromkeys([*_PROVIDER_VARIABLES, *own]))


def _sources_of_evals(project: Project) -> Iterator[str]:
    if not load_evals(project):
        raise UsageError("The project has no evals to gate. Assign an Eval(...) to a name first.")
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and is_project_file(file) and Path(file).is_file():
            yield Path(file).read_text("utf-8", errors="replace")


def write_pipeline(project: Project, forge: Forge, variables: list[str]) -> Written:
    repository = _repository(project.root)
    values = {
        "branch": _default_branch(repository),
        "folder": PurePosixPath(project.root.relative_to(repository).as_posix()),
        "variables": variables,
        "keys": list(filter(is_secret_name, variables)),
        "tolerance": DEFAULT_TOLERANCE,
    }
    if forge == "github":
        path = repository / ".github" / "workflows" / "assay.yml"
        return create_file(path, _render(forge, **values))
    main = repository / GITLAB_FILE
    alone = _render(forge, **values, included=False, stage="test")
    if not main.exists() or alone.partition("\n")[0].encode() in main.read_bytes():
        return create_file(main, alone)
    included = _render(forge, **values, included=True, stage=_stage_of(main))
    return create_file(repository / GITLAB_INCLUDE, included)


def _stage_of(pipeline: Path) -> str:
    """An ordinary stage that a GitLab pipeline has: `test`, or else its first."""
    import yaml

    try:
        # This loader builds only text, lists and dicts, and lets GitLab's own tags through.
        documents = list(yaml.load_all(pipeline.read_bytes(), yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise UsageError(f"{pipeline} is not valid YAML. Fix it first. {error}") from None
    listed = (each.get("stages", ()) for each in documents if isinstance(each, dict))
    stages = [s for each in listed for s in each if isinstance(s, str) and not s.startswith(".")]
    return "test" if "test" in stages or not stages else stages[0]


def _render(forge: Forge, **values: object) -> str:
    import jinja2

    # GitHub's own `${{ }}` rules out Jinja's usual braces.
    environment = jinja2.Environment(
        "[%",
        "%]",
        "[[",
        "]]",
        "[#",
        "#]",
        loader=jinja2.FileSystemLoader(TEMPLATES / "ci"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{forge}.yml.j2").render(values)


def _repository(folder: Path) -> Path:
    """Forges read pipelines at the top of the repository, which may be above the project."""
    try:
        return repository_of(folder)
    except GitError:
        return folder


def _default_branch(repository: Path) -> str:
    try:
        return git_text(repository, "symbolic-ref", "refs/remotes/origin/HEAD").split("/", 3)[3]
    except GitError:
        pass
    try:
        listed = git_text(repository, "branch", "--format=%(refname:short)").split()
        listed.append(git_text(repository, "branch", "--show-current"))
    except GitError:
        return "main"
    return next((name for name in ("main", "master", "trunk") if name in listed), "main")
