"""Runs `berth` as a process of its own, forked from one that has imported it, since that costs the most."""

import multiprocessing
import os
import sys

from tests.harness.processes import scratch_folder

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["pytest", __name__, "extender.cli.main", "extender.cli.commands.consolidate_apply"]
)


def _run(arguments, folder):
    from extender.cli.main import main

    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY), number)
    sys.argv = ["berth", *arguments]
    main()


class Forked:
    def __init__(self, *arguments):
        self._folder = scratch_folder("command")
        for name in ("out", "err"):
            (self._folder / name).touch()
        self._child = _context.Process(target=_run, args=([*map(str, arguments)], self._folder), daemon=True)
        self._child.start()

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
        self._child.join(timeout)
        code = self._child.exitcode
        self.kill()
        assert code is not None, f"it was still running after {timeout} s:\n{self.err}"
        return code
