"""`assay dataset push` and `assay dataset pull`."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from assay.cli.shared import print_line
from assay.config import current_project
from assay.core.errors import DatasetError
from assay.core.text import counted
from assay.datasets import Dataset
from assay.datasets.sources import FOLDER
from assay.workflows.datasets.finding import find_dataset, jsonl_path
from assay.workflows.datasets.sync_history import Side

if TYPE_CHECKING:
    from assay.stores.remote.client import ServiceClient

_store = click.option(
    "--store", metavar="NAME", help="A [score_store.NAME] table. Default: the project's store."
)
_url = click.option("--url", help="The service, in place of a table. Its key is in ASSAY_KEY.")
_prefer = click.option(
    "--prefer", type=click.Choice(["file", "service"]), help="Which wins where both changed a case."
)


def _service(store: str | None, url: str | None) -> "ServiceClient":
    from assay.stores.remote.client import ServiceClient
    from assay.workflows.datasets.syncing import find_service

    if url is None:
        return find_service(current_project(), store)
    if store is not None or not os.environ.get("ASSAY_KEY"):
        raise click.UsageError("--url takes the place of --store, and needs a key in ASSAY_KEY.")
    return ServiceClient(url, os.environ["ASSAY_KEY"])


@click.command()
@click.argument("name")
@click.option("--to", metavar="NAME", help="Its name in the service. Default: the same.")
@click.option("--prune", is_flag=True, help="Archive the service's items that it lacks.")
@_prefer
@_store
@_url
def push(
    name: str, to: str | None, prune: bool, prefer: Side | None, store: str | None, url: str | None
) -> None:
    """Send a dataset's new and changed cases to a team service."""
    from assay.workflows.datasets import syncing

    found = find_dataset(current_project(), name)
    to = to or found.name
    with closing(_service(store, url)) as service:
        pushed = syncing.push(found, service, to, prune=prune, prefer=prefer)
    print_line(f"Pushed {pushed.cases:,} cases to {to} at {service.url}")
    if pushed.only_there:
        fate = "were archived" if prune else "were kept; --prune archives them"
        click.echo(f"{pushed.only_there:,} items that are only in the service {fate}.")
    if pushed.newer_there:
        kept = counted(pushed.newer_there, "case")
        print_line(f"Kept the service's newer version of {kept}. `assay dataset pull` fetches it.")


@click.command()
@click.argument("name")
@click.option("--to", metavar="NAME", help="A dataset's name or a path. Default: the same name.")
@click.option("--force", "restore", is_flag=True, help="Bring back cases taken out of the file.")
@_prefer
@_store
@_url
def pull(
    name: str,
    to: str | None,
    restore: bool,
    prefer: Side | None,
    store: str | None,
    url: str | None,
) -> None:
    """Bring a team service's new and changed cases into a JSONL file in datasets/."""
    from assay.workflows.datasets import syncing

    target = jsonl_path(to) if to else Path(FOLDER, f"{name}.jsonl")
    with closing(_service(store, url)) as service:
        dataset = _dataset_at(target, to or name)
        pulled = syncing.pull(service, name, dataset, restore=restore, prefer=prefer)
    if pulled.written:
        print_line(f"Wrote {counted(pulled.written, 'case')} to {target}")
    else:
        print_line(f"{target} is up to date: the service has nothing new.")
    if pulled.newer_here:
        kept = counted(pulled.newer_here, "case")
        print_line(f"Kept {kept} that you added or edited. `assay dataset push` sends them.")
    if pulled.removed_here:
        left = counted(pulled.removed_here, "case")
        print_line(f"Left out {left} that you took out of the file. --force brings them back.")


def _dataset_at(target: Path, name: str) -> Dataset:
    """With the column mapping that a push of that name would use."""
    project = current_project()
    if (project.root / target).exists():
        with suppress(DatasetError):
            named = find_dataset(project, name)
            if named.reading().source.path == project.root / target:
                return named
    return Dataset(str(target))
