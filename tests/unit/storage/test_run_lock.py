import os
import socket
import subprocess
import time

import pytest

from tkgdist.errors import UserError
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_lock import HEARTBEAT_FILE, acquire_run_lock


def write_heartbeat(tmp_path, host, pid, age):
    directory = StoragePath.from_location(tmp_path)
    directory.write_json(HEARTBEAT_FILE, {"host": host, "pid": pid, "time": time.time() - age})
    return directory


def is_free(directory):
    try:
        with acquire_run_lock(directory):
            return True
    except UserError as error:
        assert "still alive" in str(error)
        return False


@pytest.mark.parametrize(("age", "free"), [(1, False), (29, True)])
def test_remote_lock_expires_within_thirty_seconds(tmp_path, age, free):
    assert is_free(write_heartbeat(tmp_path, "elsewhere", 1, age)) == free


def test_local_lock_ends_with_its_process(tmp_path):
    (ended := subprocess.Popen(["true"])).wait()
    assert not is_free(write_heartbeat(tmp_path, socket.gethostname(), os.getpid(), 1))
    assert is_free(write_heartbeat(tmp_path, socket.gethostname(), ended.pid, 1))


def test_lock_is_exclusive_and_removed(tmp_path):
    with acquire_run_lock(directory := StoragePath.from_location(tmp_path)):
        assert not is_free(directory)
    assert directory.list_names() == []
