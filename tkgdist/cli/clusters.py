"""The commands for a Ray cluster: cluster start, and submit."""

from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable

from tkgdist.cli.output import print_json
from tkgdist.cli.results import print_result
from tkgdist.cli.training import COMMANDS, get_api_options
from tkgdist.errors import UserError
from tkgdist.utils.redaction import redact_uri


def add_commands(
    add_command: Callable[[str, str, Callable[[Namespace], None]], ArgumentParser]
) -> None:
    parser = add_command("cluster", "Start a Ray node on which jobs work.", _start_node)
    parser.add_argument("action", choices=["start"])
    parser.add_argument(
        "options", nargs=REMAINDER, help="any option of `ray start`, such as --head"
    )

    parser = add_command("submit", "Run a command as a Ray job.", _submit_job)
    parser.add_argument("--address", metavar="URL", help="such as http://127.0.0.1:8265")
    parser.add_argument("--no-wait", action="store_true", help="return once the job is accepted")
    parser.add_argument(
        "--module", metavar="NAME", action="append", default=[], help="upload this module too"
    )
    parser.add_argument("argv", metavar="-- COMMAND ...", nargs=REMAINDER, help=", ".join(COMMANDS))


def _start_node(arguments: Namespace) -> None:
    from tkgdist.cluster.nodes import start_node

    start_node(arguments.options)


def _submit_job(arguments: Namespace) -> None:
    argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    if not argv or argv[0] not in COMMANDS:
        raise UserError(f"After `--`, submit takes one of {', '.join(COMMANDS)}, and its options.")
    job_arguments = arguments.parse(argv)

    from tkgdist.cluster.jobs import RayJob, resolve_jobs_address
    from tkgdist.experiments.submission import build_job_call

    address, use_json = (
        resolve_jobs_address(arguments.address),
        arguments.json or job_arguments.json,
    )
    call, custom_classes = build_job_call(job_arguments.command, get_api_options(job_arguments))
    job = RayJob.submit(address, call, custom_classes + arguments.module)
    if not arguments.no_wait:
        print_result(job.wait_for_result() | {"job_id": job.id}, use_json)
        return
    directory = redact_uri(call["options"].get("out") or call["options"]["run"])
    if use_json:
        print_json({"job_id": job.id, "run": directory})
    else:
        print(
            f"Job: {job.id}\nRun directory: {directory}\nLog: {job.format_command('logs --follow')}"
        )
