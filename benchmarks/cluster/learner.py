"""Trains with the settings that it is given as JSON, and prints a line after each rollout."""

import json
import sys
import time
from contextlib import redirect_stdout, suppress

from believer.command import collect_garbage_rarely
from believer.train import train
from believer.train.run.hooks import Progress
from believer.train.run.stopping import Interrupted


def note(progress: Progress) -> None:
    mark = [time.monotonic(), progress.frames, time.process_time()]
    print(json.dumps(mark), file=sys.__stdout__, flush=True)


collect_garbage_rarely()
task, out, settings = sys.argv[1:]
with suppress(Interrupted), redirect_stdout(sys.stderr):
    train(task, out, overrides=json.loads(settings), quiet=True, callback=note)
