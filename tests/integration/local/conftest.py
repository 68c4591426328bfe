import pytest

from tkgdist.cluster.connection import connect


@pytest.fixture(scope="module")
def local_ray():
    """A Ray that the program has started, as the Python API may find one."""
    with connect(None, []) as cluster:
        yield cluster
