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
        if not (writes or event in CHANGES):
            return
        if fault == "read-only" and str(details[0]).startswith(at):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        if not str(details[event == "os.link"]).startswith(folder):
            return
        count.value += 1
        if count.value == at and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if count.value == at and fault == "ctrl-c":
            raise KeyboardInterrupt
        if fault == "full disk" and count.value >= at and (writes or event == "os.link"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.stdout = sys.stderr = log.open("w", buffering=1)  # open to the end, for a traceback
    sys.addaudithook(watch)
    cli(arguments, prog_name="roaddata")


def attempt(arguments, folder, fault=None, at=0):
    """The exit code, what was printed, and how many changes below `folder` were begun.

    For the fault "read-only", `at` is the folder that can be neither written nor linked to.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["roaddata.training.loop", "roaddata.training.predicting"])
    count, log = context.RawValue("i"), folder.with_suffix(".log")
    given = list(map(str, arguments)), str(folder), fault, at, count, log
    (process := context.Process(target=_run, args=given)).start()
    process.join(60)
    process.kill()
    return process.exitcode, log.read_text(), count.value
