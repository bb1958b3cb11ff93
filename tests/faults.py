"""Running a command in a process that meets a fault at its n-th change to the file system."""

import errno
import multiprocessing
import os
import signal
import sys

CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}


def _run(arguments, folder, fault, at, count, log):
    from roaddata.cli import cli

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if not (
            (writes or event in CHANGES) and str(details[event == "os.link"]).startswith(folder)
        ):
            return
        count.value += 1
        if count.value == at and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if count.value == at and fault == "ctrl-c":
            raise KeyboardInterrupt
        if count.value >= at and fault == "full disk" and (writes or event == "os.link"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with log.open("w") as sys.stderr:
        sys.stdout = sys.stderr
        sys.addaudithook(watch)
        cli(arguments, prog_name="roaddata")


def attempt(arguments, folder, fault=None, at=0):
    """The exit code, what was printed, and how many changes below `folder` were begun."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["roaddata.training.loop", "roaddata.training.predicting"])
    count, log = context.RawValue("i"), folder.with_suffix(".log")
    given = list(map(str, arguments)), str(folder), fault, at, count, log
    (process := context.Process(target=_run, args=given)).start()
    process.join(60)
    process.kill()
    return process.exitcode, log.read_text(), count.value
