import os

import pytest
from hypothesis import settings

# Two test processes share the cores, so torch's threads must not spin while they wait.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

settings.register_profile("seeded", derandomize=True)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With `--dist loadgroup`, the tests of one cluster or one module share a process."""
    for item in items:
        uses_cluster = item.path.parts[-3:-1] == ("integration", "cluster")
        item.add_marker(pytest.mark.xdist_group("cluster" if uses_cluster else item.path.stem))
