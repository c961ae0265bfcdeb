"""Runs `berth` as a process of its own, forked from one that has imported it, since that costs the most."""

import multiprocessing
import os
import subprocess
import sys

from tests.harness.processes import process_group, scratch_folder

_IMPORTED = (
    "cli.main",
    "cli.commands.consolidate_apply",
    "cli.commands.room_apply",
    "controllers.manager",
    "sidecar.sidecar",
)
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", __name__, *(f"extender.{name}" for name in _IMPORTED)])


def _run(arguments, outputs, environment, group):
    from extender.cli.main import main

    os.setpgid(0, group)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv = ["berth", *arguments]
    main()


class ForkedBerth:
    """Has as much of `subprocess.Popen` as the harness uses. `out` and `err` are paths."""

    def __init__(self, arguments, out, err):
        for path in (out, err):
            path.touch()
        options = ([*map(str, arguments)], (out, err), dict(os.environ), process_group())
        self._child = _context.Process(target=_run, args=options, daemon=True)
        self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._child.kill()

    def wait(self, timeout):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("berth", timeout)
        return self.poll()


class Forked:
    """A command whose two outputs are kept apart."""

    def __init__(self, *arguments):
        self._folder = scratch_folder("command")
        self._child = ForkedBerth(arguments, self._folder / "out", self._folder / "err")

    @property
    def out(self):
        return (self._folder / "out").read_text()

    @property
    def err(self):
        return (self._folder / "err").read_text()

    def kill(self):
        self._child.kill()

    def wait(self, timeout=120):
        """Returns the exit code."""
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it was still running after {timeout} s:\n{self.err}") from None
        finally:
            self.kill()
