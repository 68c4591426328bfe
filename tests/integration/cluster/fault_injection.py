"""DE-SimplE that a test can pause or fail, through files in $FAULT_DIRECTORY."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from tkgdist.models.diachronic import DESimplE

FAULTS = Path(os.environ.get("FAULT_DIRECTORY", "absent"))
STEPS_BEFORE_PAUSE = 10


class FaultyModel(DESimplE):
    step_count = 0

    def ask(self, subjects, queries):
        self.step_count += self.training
        if self.training and self.step_count == STEPS_BEFORE_PAUSE and (FAULTS / "pause").exists():
            (marker := FAULTS / f"paused-{os.getpid()}").touch()
            while marker.exists():
                time.sleep(0.05)
        if self.training and (FAULTS / "raise").exists():
            raise KeyError("Igloolik")
        return super().ask(subjects, queries)

    def state_dict(self, *arguments, **options):
        with suppress(FileNotFoundError):
            (FAULTS / "kill-in-checkpoint").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().state_dict(*arguments, **options)
