import shutil

import pytest

from tests.support.pages import build_project, project_pages
from tests.support.projects import Sandbox


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Tests leave it as it is."""
    box = Sandbox(tmp_path_factory.mktemp("pages") / "project")
    box.runs = build_project(box, "shop", "flaky", "odd ones", "long")
    return box


@pytest.fixture(scope="session")
def runs(project):
    """The path of each eval's newest run."""
    return {name: f"/runs/{ids[-1]}" for name, ids in project.runs.items()}


@pytest.fixture(scope="session")
def pages(project):
    with project_pages(project) as client:
        yield client


@pytest.fixture
def copy(project, tmp_path):
    """The project, to change. Its store's index is left behind, since it may be in use."""
    root = shutil.copytree(
        project.root, tmp_path / "copy", ignore=shutil.ignore_patterns("index.*")
    )
    return Sandbox(root)


@pytest.fixture
def own_pages(copy):
    with project_pages(copy) as client:
        yield client
