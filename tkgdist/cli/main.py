"""Parsing the command line, and turning failures into messages and exit codes."""

import argparse
import atexit
import gc
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from tkgdist.cli import clusters, inference, training
from tkgdist.errors import RunError, UserError, describe_error
from tkgdist.utils.logs import log_to_console
from tkgdist.utils.redaction import escape_controls, redact
from tkgdist.version import __version__

EXIT_FAILURE, EXIT_USER_ERROR, EXIT_INTERRUPTED = 1, 2, 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{redact(message)}. See `{self.prog} --help`.")


def build_parser() -> Parser:
    parser = Parser(
        prog="tkgdist",
        description="Distributed curriculum training of temporal knowledge graph models.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--verbose", action="store_true", help="show Ray's logs and tracebacks")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, help: str, handler: Callable[[argparse.Namespace], None]
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.add_argument(
            "--verbose",
            action="store_true",
            default=argparse.SUPPRESS,
            help="show Ray's logs and tracebacks",
        )
        subparser.set_defaults(handler=handler, parse=parser.parse_args)
        return subparser

    for module in (training, inference, clusters):
        module.add_commands(add_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit code."""
    argv = list(sys.argv[1:] if argv is None else argv)
    atexit.register(gc.freeze)  # Collecting torch's objects would delay the exit.
    try:
        with log_to_console():
            arguments = build_parser().parse_args(argv)
            arguments.handler(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except Exception as error:
        if "--verbose" in argv:
            print(escape_controls(redact(traceback.format_exc()), multiline=True), file=sys.stderr)
        hint = "" if isinstance(error, UserError | RunError) else " (--verbose shows more)"
        print(
            escape_controls(f"Error: {describe_error(error)}{hint}", multiline=True),
            file=sys.stderr,
        )
        return EXIT_USER_ERROR if isinstance(error, UserError) else EXIT_FAILURE
    return 0
