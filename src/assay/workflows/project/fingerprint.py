"""Works out what produced a run's numbers."""

import inspect
from collections.abc import Iterable, Mapping
from glob import glob
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from assay import models
from assay.config import Project
from assay.core.cases import dataset_version
from assay.core.codehash import CodeWalk
from assay.core.errors import ConfigError, UsageError
from assay.core.experiments import HASH_REVISION, Fingerprint
from assay.core.jsonform import digest
from assay.core.redaction import redact
from assay.core.roster import Roster
from assay.core.sources import is_project_file, portable_path
from assay.core.version import __version__
from assay.models.naming import model_names, models_among, remotes_in
from assay.targets.target import Target
from assay.workflows.project.tree import TreeState
from assay.workflows.project.uncommitted import uncommitted_hashes

if TYPE_CHECKING:
    from assay.conversations.target import Conversation

_NOT_SOURCE = frozenset({"__pycache__", ".assay", ".git", ".DS_Store"})


class System(Struct, frozen=True):
    """The system under test's part of a fingerprint."""

    graph_hash: str
    config_hash: str
    model_names: tuple[str, ...]
    endpoints: tuple[str, ...] | None = None
    user_version: str | None = None
    """Of the test's half of a conversation, which neither hash covers."""


def inspect_target(
    project: Project, target: Target, files: Iterable[str | Path], version: str | None
) -> tuple[System, list[Any]]:
    """The target's identity, and the models and endpoints that its code holds."""
    walk = CodeWalk(project.root, whole_modules=True)
    contents = hash_files(walk, project.root, target, files)
    parts = [walk.version(target.function), contents, version]
    graph_hash = digest([*parts, walk.version(target.arguments)] if target.arguments else parts)
    named = [*model_names(walk), *(x for x in target.arguments.values() if _is_model_name(x))]
    identities, remotes = [], []
    talks = conversations_met(walk)
    for remote in [*remotes_in(walk), *(models.llm(name) for name in named)]:
        if any(talk.user and talk.user.model is remote for talk in talks):
            continue
        try:
            identities.append(digest(remote.__assay_identity__()))
            for model in models_among([remote]):
                model.check()
            remotes.append(remote)
        except ConfigError:
            # A module may hold a model that this eval never calls, and has no key for.
            if remote is inspect.unwrap(target.function):
                raise
    names = tuple(sorted({model.name for model in models_among(remotes)}))
    # What follows a space is a hash of the headers.
    addresses = {getattr(remote, "address", "").partition(" ")[0] for remote in remotes}
    endpoints = tuple(sorted(map(redact, addresses - {""})))
    user = digest([talk.user_version for talk in talks]) if talks else None
    return System(graph_hash, digest(sorted(set(identities))), names, endpoints, user), remotes


def conversations_met(walk: CodeWalk) -> "list[Conversation]":
    return [held for held in walk.identified if hasattr(type(held), "__assay_system__")]


def _is_model_name(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("llm:")


def hash_files(
    walk: CodeWalk, root: Path, target: Target, files: Iterable[str | Path]
) -> dict[str, str]:
    """The target's own files and the declared ones. What its scripts import joins `walk`."""
    own_files = [path for path in target.files if is_project_file(str(path))]
    for path in own_files:
        walk.add_script(path)
    return {
        portable_path(path, root): _content_hash(path)
        for path in sorted({*own_files, *_declared_files(root, files)})
    }


def make_fingerprint(
    system: System, tree: TreeState, roster: Roster, versions: Mapping[str, str]
) -> Fingerprint:
    return Fingerprint(
        code_version=tree.commit,
        version_dirty=tree.dirty,
        branch=tree.branch,
        folder=tree.folder,
        uncommitted=uncommitted_hashes(tree),
        graph_hash=system.graph_hash,
        config_hash=system.config_hash,
        models=system.model_names,
        endpoints=system.endpoints,
        user_version=system.user_version,
        dataset_version=dataset_version(roster.ids, roster.hashes),
        evaluators=dict(versions),
        evaluators_hash=digest(versions),
        assay_version=__version__,
        hash_revision=HASH_REVISION,
    )


def _declared_files(root: Path, patterns: Iterable[str | Path]) -> list[Path]:
    found = []
    for pattern in map(str, patterns):
        names = glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (may be absolute)
        paths = [root / name for name in names or [pattern]]
        files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
        if not files:
            raise UsageError(f"files= names {pattern!r}, which matches no file under {root}.")
        found += [file for file in files if _NOT_SOURCE.isdisjoint(file.parts[len(root.parts) :])]
    return found


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
