"""Submitting a call as a Ray job, and following it to its end."""

import json
import logging
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ray.job_submission import JobStatus, JobSubmissionClient

from tkgdist.cluster.upload import copy_modules
from tkgdist.errors import RunError, UserError
from tkgdist.utils.environment import override_environment
from tkgdist.utils.redaction import escape_controls, redact_uri

# The call is sent in a file, since Ray logs a job's command line with any credentials in it.
CALL_FILE = "tkgdist-call.json"
# Starts the log line that holds a job's result or its error, as JSON.
RESULT_PREFIX = "tkgdist-result: "
_POLL_SECONDS, _OUTAGE_SECONDS = 1, 60


def resolve_jobs_address(address: str | None) -> str:
    address = address or os.environ.get("RAY_ADDRESS") or ""
    if not address.startswith(("http://", "https://")):
        raise UserError(
            "submit needs --address, the dashboard's URL, such as http://127.0.0.1:8265."
        )
    return address.rstrip("/")


@dataclass(frozen=True)
class RayJob:
    client: JobSubmissionClient
    address: str
    id: str

    @classmethod
    def submit(cls, address: str, call: dict[str, Any], modules: list[str]) -> "RayJob":
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
        logging.getLogger("ray._private.runtime_env.packaging").setLevel(logging.WARNING)
        try:
            with override_environment({"RAY_ADDRESS": address}):  # It overrides the argument.
                client = JobSubmissionClient(address)
        except (OSError, RuntimeError, ValueError):
            raise UserError(
                f"No Ray dashboard answers at {redact_uri(address)}. Start one with "
                "`tkgdist cluster start --head`, or forward its port with `ray dashboard`."
            ) from None
        with TemporaryDirectory() as staging_directory:
            copy_modules(modules, Path(staging_directory))
            Path(staging_directory, CALL_FILE).write_text(json.dumps(call))
            runtime_env = {
                "working_dir": staging_directory,
                "py_modules": [str(Path(__file__).parents[1])],
                "excludes": ["__pycache__"],
            }
            return cls(client, address, _submit(client, runtime_env))

    def format_command(self, action: str) -> str:
        return f"ray job {action} --address {redact_uri(self.address)} {self.id}"

    def wait_for_result(self) -> dict[str, Any]:
        """Copy the job's log to stderr, and return its result or raise its error."""
        print(f"Job: {self.id}", file=sys.stderr)
        printed_count, outcome = 0, {}
        try:
            while True:
                status, log = self._poll()
                lines = log.split("\n")[: None if status.is_terminal() else -1]
                for line in filter(None, lines[printed_count:]):
                    if line.startswith(RESULT_PREFIX):
                        outcome = json.loads(line.removeprefix(RESULT_PREFIX))
                    else:
                        print(escape_controls(line, multiline=True), file=sys.stderr)
                printed_count = max(printed_count, len(lines))
                if status.is_terminal():
                    break
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            print(f"The job continues. `{self.format_command('stop')}` stops it.", file=sys.stderr)
            raise
        if status == JobStatus.SUCCEEDED and "result" in outcome:
            return outcome["result"]
        cause = outcome.get("error") or self.client.get_job_info(self.id).message or ""
        error_class = UserError if outcome.get("is_user_error") else RunError
        raise error_class(
            f"The job {self.id} ended as {status}. {cause.partition(', last avail')[0]}"
        )

    def _poll(self) -> tuple[JobStatus, str]:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return self.client.get_job_status(self.id), self.client.get_job_logs(self.id)
            except (OSError, RuntimeError) as error:
                if time.monotonic() > deadline:
                    hint = f"The job may still be running: see `{self.format_command('status')}`."
                    raise RunError(
                        f"Lost the cluster at {redact_uri(self.address)}. {hint}"
                    ) from error
                time.sleep(_POLL_SECONDS)


def _submit(client: JobSubmissionClient, runtime_env: dict[str, Any]) -> str:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return client.submit_job(
                entrypoint="python -m tkgdist.cli.job", runtime_env=runtime_env
            )
        except RuntimeError as error:
            cause = str(error).strip(". \n").rpartition("\n")[2]  # It is a whole traceback.
            # The head may send a job to the agent of a dead node that it has not yet detected.
            if "ClientConnectorError" not in cause or time.monotonic() > deadline:
                raise RunError(
                    f"The cluster rejected the job: {cause}. "
                    "Were its nodes started with `tkgdist cluster start`?"
                ) from error
            time.sleep(_POLL_SECONDS)
