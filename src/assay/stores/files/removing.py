"""Takes runs out of a files store, with the attachments that no other run names."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from assay.stores.files import layout
from assay.stores.files.store import FilesStore
from assay.stores.lines import PART_FILES, chunks
from assay.stores.record_files import named_in

_ASIDE = ".removing-"


def runs_folder(store: FilesStore) -> Path:
    return layout.org_folder(store.root, store.org) / layout.RUNS


def remove_runs(store: FilesStore, run_ids: Collection[str], in_use: Collection[str]) -> None:
    """`in_use` has the hashes of files that records need, which a live run may yet name here."""
    runs, names = runs_folder(store), set(map(layout.file_name, run_ids))
    files = runs.with_name(layout.ATTACHMENTS)
    unused: set[str] = set()
    if files.exists():
        others = (runs / name for name in layout.names_in(runs) if name not in names)
        unused = _files_named(runs / name for name in names) - _files_named(others) - {*in_use}
    remove_folders([runs / name for name in names])
    for digest in unused:
        (files / layout.file_name(digest)).unlink(missing_ok=True)
    store.list_experiments(limit=1)  # Its index notices, and gives its space back.


def remove_folders(folders: Collection[Path]) -> None:
    """Each is hidden first, so that a kill leaves no half of a run to be read."""
    for folder in folders:
        if folder.exists():
            folder.rename(folder.with_name(_ASIDE + folder.name))
    for parent in {folder.parent for folder in folders}:
        for aside in parent.glob(f"{_ASIDE}*"):
            shutil.rmtree(aside)


def _files_named(runs: Iterable[Path]) -> set[str]:
    paths = (layout.lines_folder(run) / name for run in runs for name in PART_FILES.values())
    return {
        file.sha256
        for path in paths
        if path.exists()
        for _, lines in chunks(path)
        for file in named_in(lines)
    }
