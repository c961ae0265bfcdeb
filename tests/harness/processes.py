"""Child processes, their ports and their files, none of which outlives this process."""

import atexit
import functools
import random
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.harness.waiting import TIMEOUT, wait_until

started = []  # Every Process whose log a failing test might want.
launchers = {}  # A quicker way to start a program, by its path. Benchmarks leave this empty.
_port_locks = []
_port_chooser = random.SystemRandom()  # Tests seed the global generator.


@functools.cache
def _janitor():
    """Leads the children's process group, and ends it when our end of a pipe closes, even on SIGKILL."""
    memory = Path("/dev/shm")
    root = Path(tempfile.mkdtemp(prefix="berth-", dir=memory if memory.is_dir() else None))
    script = 'cat >/dev/null; rm -rf "$0"; kill -KILL 0'
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    janitor = subprocess.Popen(["sh", "-c", script, root], stdin=subprocess.PIPE, process_group=0, **quiet)
    atexit.register(janitor.communicate)
    return janitor, root


def process_group():
    return _janitor()[0].pid


def scratch_folder(name):
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=_janitor()[1]))


def free_port():
    """A loopback port that stays ours across restarts of whatever listens on it.

    It lies below the range that outgoing connections use, and holding its UDP twin keeps other test runs off.
    """
    while True:
        address = ("127.0.0.1", _port_chooser.randrange(15000, 30000))
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            lock.close()
        else:
            _port_locks.append(lock)
            return address[1]


class Process:
    """Starts at once. Its output goes to one log, across restarts."""

    def __init__(self, name, command, env=None):
        self.name = name
        self.command = [str(word) for word in command]
        self.env = env
        self.log_file = scratch_folder(name) / "log"
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child.poll() is None

    def start(self):
        program, *arguments = self.command
        if self.env is None and program in launchers:
            self._child = launchers[program](arguments, self.log_file, self.log_file)
        else:
            with self.log_file.open("ab") as log:
                self._child = subprocess.Popen(
                    self.command,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=process_group(),
                )
        if self not in started:
            started.append(self)

    def signal(self, number):
        self._child.send_signal(number)

    def suspend(self):
        """Returns once the process stands still, which on a busy machine is a while after the signal."""
        self.signal(signal.SIGSTOP)
        process = psutil.Process(self.pid)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED, what=f"{self.name} to stop")

    def resume(self):
        self.signal(signal.SIGCONT)

    def wait(self, timeout=TIMEOUT):
        """Returns the exit code."""
        return self._child.wait(timeout)

    def terminate(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self._child.kill()
        self.wait()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def tail(self, lines=40):
        return "\n".join(line[:400] for line in self.log().splitlines()[-lines:])

    def wait_for(self, condition, what, timeout=2 * TIMEOUT):
        """Like `wait_until`, but a refused connection means "not yet", and an exit fails at once."""

        def check():
            assert self.running, f"{self.name} exited with {self._child.returncode}:\n{self.tail()}"
            try:
                return condition()
            except OSError:
                return False

        return wait_until(check, timeout, lambda: f"{self.name} {what}:\n{self.tail()}")
