"""From a `scores` setting to an open store."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from assay.config import Project, current_project
from assay.core.errors import StoreError, did_you_mean
from assay.core.outputs import note_outputs
from assay.core.redaction import redact
from assay.stores.contract import LOCAL_ORG, ONLINE_TTL_DAYS
from assay.stores.score_store import ScoreStore

BACKENDS = {
    "files": "assay.stores.files.store",
    "sqlite": "assay.stores.sql.sqlite",
    "postgres": "assay.stores.sql.postgres",
    "clickhouse": "assay.stores.clickhouse.connecting",
    "assay": "assay.stores.remote.store",
}
"""Each module has `connect(settings: Mapping[str, Any], project: Project) -> ScoreStore`.

A fixture in tests/stores/conftest.py puts a new backend under the contract tests.
"""

_NAMED = "score_store:"

StoreSetting = ScoreStore | Mapping[str, Any] | str | None


class StoreSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What every backend's settings have. Each backend extends it with its own."""

    backend: str = "files"
    org: str = LOCAL_ORG
    online_ttl_days: float = ONLINE_TTL_DAYS

    def __post_init__(self) -> None:
        if not self.online_ttl_days > 0:
            raise ValueError("online_ttl_days must be above 0")


_Settings = TypeVar("_Settings", bound=StoreSettings)


def open_store(setting: StoreSetting = None, project: Project | None = None) -> ScoreStore:
    """Open "score_store:NAME", a table of settings or, for None, the project's own store.

    A store that is already open is returned as it is, and stays its owner's to close.
    """
    if isinstance(setting, ScoreStore):
        return setting
    project = project or current_project()
    settings = _settings_of(project.settings.scores if setting is None else setting, project)
    backend = str(settings.get("backend", "files"))
    if backend not in BACKENDS:
        raise StoreError(
            f"There is no score store backend {redact(backend)!r}. "
            f"Use one of {', '.join(BACKENDS)}.{did_you_mean(backend, BACKENDS)}"
        )
    store: ScoreStore = import_module(BACKENDS[backend]).connect(settings, project)
    return store.for_org(settings["org"]) if "org" in settings else store


def note_store(project: Project, *paths: Path) -> None:
    """A store that is kept among the project's files is no edit to them."""
    if paths[0].is_relative_to(project.root) and not paths[0].is_relative_to(project.state_dir):
        with suppress(OSError):
            project.state_dir.mkdir(exist_ok=True)
        note_outputs(project.root, *paths)


def _settings_of(setting: object, project: Project) -> Mapping[str, Any]:
    if setting is None:
        return {}
    if isinstance(setting, Mapping):
        return setting
    if isinstance(setting, str) and setting.startswith(_NAMED):
        return project.table("score_store", setting.removeprefix(_NAMED))
    # The setting is not repeated, since it may be a URL with a password in it.
    raise StoreError(
        'scores must be "score_store:NAME", for a [score_store.NAME] table in assay.toml, '
        'a dict such as {"backend": "sqlite", "path": "scores.db"}, or a ScoreStore.'
    )


def parse_settings(settings: Mapping[str, Any], kind: type[_Settings]) -> _Settings:
    plain = {
        name: str(value) if hasattr(value, "__fspath__") else value
        for name, value in settings.items()
    }
    try:
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        raise StoreError(
            f"The {settings.get('backend', 'files')} score store's settings are wrong: {error}. "
            f"It takes {', '.join(kind.__struct_fields__)}."
        ) from None
