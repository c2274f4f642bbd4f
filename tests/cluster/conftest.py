import pytest

from tests.support.clusters import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two workers that outlive many runs, and that no test harms."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(2, SHOP_API_KEY="worker-only-1234567")
        yield cluster


@pytest.fixture
def own_cluster(tmp_path):
    """A scheduler with no workers yet."""
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster
