"""The entry point of a job that `tkgdist submit` sends."""

import json
import sys
import traceback
from pathlib import Path

from tkgdist import api
from tkgdist.cluster.jobs import CALL_FILE, RESULT_PREFIX
from tkgdist.errors import UserError, describe_error
from tkgdist.utils.redaction import escape_controls, redact


def main() -> int:
    call = json.loads(Path(CALL_FILE).read_text())
    try:
        outcome = {"result": getattr(api, call["command"])(**call["options"])}
    except KeyboardInterrupt:
        outcome = {"error": "It was stopped."}
    except Exception as error:
        if call["options"]["verbose"]:
            print(escape_controls(redact(traceback.format_exc()), multiline=True), file=sys.stderr)
        outcome = {"error": describe_error(error), "is_user_error": isinstance(error, UserError)}
    print(RESULT_PREFIX + json.dumps(outcome), flush=True)
    return int("error" in outcome)


if __name__ == "__main__":
    sys.exit(main())
