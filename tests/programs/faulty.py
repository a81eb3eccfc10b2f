"""The capsjax command, with one fault: faulty.py FAULT STEP ARGUMENTS...

The fault comes when the loop reads the burst that ends at STEP, and so after it has sent the next.
"""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from capsjax.cli import main
from capsjax.runs import checkpoints
from capsjax.training import loop, progress

fault, at, *arguments = sys.argv[1:]
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which nohup would have this process ignore
update, save, log = progress.Progress.update, checkpoints.Checkpoints.save, loop.Loop._log


def after_step(self, step, *measured):
    update(self, step, *measured)
    if step != int(at):
        return
    if fault.startswith("SIG"):
        os.kill(os.getpid(), signal.Signals[fault])
    elif fault.startswith("full:"):  # no file may grow past this many bytes
        size = int(fault.removeprefix("full:"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    elif fault == "closed":  # as when `| head` has read enough
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, sys.stdout.fileno())
    elif fault == "hang":
        print("hanging", flush=True)
        time.sleep(600)


def die_before_renaming(self, step, tree):
    def watch(event, details):
        if event == "os.rename" and Path(details[1]).name == at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    save(self, step, tree)


def poison(self, state, step):
    log(self, state, step)
    if step == int(at):
        state.variables["params"]["conv1"]["bias"] *= float("nan")


progress.Progress.update = after_step
if fault == "kill-in-save":
    checkpoints.Checkpoints.save = die_before_renaming
if fault == "nan":
    loop.Loop._log = poison
sys.exit(main(arguments))
