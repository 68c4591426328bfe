import importlib.metadata

import pytest
import yaml
from commands import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import validate_config

from tkgdist.cluster.resources import ClusterResources


@pytest.fixture
def cluster_config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_cluster_yaml_passes_rays_schema_and_opens_only_ssh(cluster_config):
    validate_config(cluster_config)
    rules = cluster_config["provider"]["security_group"]["IpPermissions"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in rules] == [(22, 22)]
    assert "0.0.0.0" not in " ".join(cluster_config["head_start_ray_commands"])
    assert all((ROOT / path).exists() for path in cluster_config["file_mounts"].values())


def test_autoscaler_resources_include_unstarted_nodes(cluster_config):
    assert (
        str(ClusterResources.from_autoscaler_config(cluster_config))
        == "64 cores and 8 GPUs on 9 nodes"
    )


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_lock_file_satisfies_ray_on_each_platform(platform):
    def select(lines):
        environment = {"sys_platform": platform, "extra": "default"}
        return [
            r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(environment)
        ]

    pins = select((ROOT / "requirements.lock").read_text().splitlines())
    versions = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}
    assert len(versions) == len(pins)
    for requirement in select(importlib.metadata.requires("ray")):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement
