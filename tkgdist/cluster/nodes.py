"""The environment that Ray's processes start in, and `tkgdist cluster start`."""

import ipaddress
import logging
import os
import socket
import sys
import tempfile
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tkgdist.cluster import ray_compat

logger = logging.getLogger(__name__)

# Ray binds its ports to loopback for this node address alone.
LOOPBACK_ADDRESS = "127.0.0.1"
# A socket path holds 107 bytes, or 103 on macOS. Ray adds up to 64 to its temporary directory,
# and a local instance has a directory of its own, of 12.
_MAX_TEMP_ROOT_LENGTH = (103 if sys.platform == "darwin" else 107) - 64 - 12


def get_node_variables(loopback: bool) -> dict[str, str]:
    """Return the variables of every Ray node that tkgdist starts, a local instance included."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Long spinning at a barrier slows training severalfold beside any other busy process.
        "GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "20000"),
    }
    if loopback:
        variables["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        variables["NCCL_SOCKET_IFNAME"] = "lo"
    return variables


def get_temp_root() -> str:
    """Return $RAY_TMPDIR or $TMPDIR, or /tmp if Ray's socket paths would not fit under it."""
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    too_long = len(os.fsencode(root)) > _MAX_TEMP_ROOT_LENGTH
    return "/tmp" if too_long and os.access("/tmp", os.W_OK) else root


def is_loopback_head(address: str) -> bool:
    """Return whether the head at HOST:PORT listens on loopback alone."""
    host, _, port = address.rpartition(":")
    if host not in (LOOPBACK_ADDRESS, "localhost"):
        return False
    return ray_compat.get_node_addresses(f"{LOOPBACK_ADDRESS}:{port}") == {LOOPBACK_ADDRESS}


def _uses_loopback(node_address: str | None, head_address: str | None) -> bool:
    if node_address is None:
        return head_address is not None and is_loopback_head(head_address)
    if node_address in (LOOPBACK_ADDRESS, "localhost"):
        return True
    with suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(node_address)).is_loopback:
            logger.warning(
                f"Ray listens on every interface for the node address {node_address}. "
                f"Use --node-ip-address {LOOPBACK_ADDRESS} to keep it on loopback."
            )
    return False


def start_node(options: list[str]) -> NoReturn:
    def prepend_path(variable: str, directory: Path) -> str:
        return os.pathsep.join(filter(None, [str(directory), os.environ.get(variable)]))

    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--node-ip-address")
    parser.add_argument("--address")
    parser.add_argument("--temp-dir", default="")
    parsed, _ = parser.parse_known_args(options)
    loopback = _uses_loopback(parsed.node_ip_address, parsed.address)
    variables = {
        "PYTHONPATH": prepend_path("PYTHONPATH", Path(__file__).with_name("startup")),
        # A job's `python` must be this interpreter, also in an environment that is not activated.
        "PATH": prepend_path("PATH", Path(sys.executable).parent),
        "RAY_TMPDIR": os.environ.get("RAY_TMPDIR") or get_temp_root(),
        # These two are for startup/sitecustomize.py.
        "TKGDIST_LOOPBACK": str(int(loopback)),
        "TKGDIST_RAY_TEMP_DIR": parsed.temp_dir,
        **get_node_variables(loopback),
    }
    # The last occurrence of an option applies, so the user's options follow the defaults.
    defaults = [f"--dashboard-host={LOOPBACK_ADDRESS}"] if "--head" in options else []
    # An autoscaler passes the node's resources in this variable.
    if ray_compat.get_cpu_count() == 1 and "RAY_OVERRIDE_RESOURCES" not in os.environ:
        defaults.append("--num-cpus=1")
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", *defaults, *options]
    os.execve(sys.executable, command, os.environ | variables)
