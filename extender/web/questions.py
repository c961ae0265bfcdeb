"""Answers each question in a forked process.

The child has a copy of the cluster at one instant. So it may change that copy, no event reaches it half-way,
the server stays free to answer, and to cancel it is to kill it.
"""

import asyncio
import gc
import json
import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from extender.model.errors import BerthError

# Views and what-ifs each get this many processes, so that a slow what-if never holds up a view.
MOST_AT_ONCE = 3
MOST_KEPT = 32
# A question is ended when nobody has asked for it this long, and sooner if another waits for its process.
# A browser may let a hidden tab ask only once a minute.
ABANDONED_SECONDS, GIVES_WAY_SECONDS = 150.0, 5.0
REUSED_SECONDS = 30.0  # An answer also depends on the time.
_REPORT_SECONDS = 0.5
_LONGEST_MESSAGE = 1 << 30

log = logging.getLogger(__name__)


class Progress:
    """A job sets `describe`, and the page shows what that returns."""

    describe: Callable[[], str] = staticmethod(lambda: "Working")


class Answer(NamedTuple):
    html: str = ""
    notes: str = ""  # The command wrote these lines to standard error.
    error: str | None = None


Job = Callable[[Progress], Answer]


@dataclass(eq=False)
class Question:
    url: str
    revision: str
    is_what_if: bool
    was_stale: bool = False
    id: str = field(default_factory=lambda: secrets.token_urlsafe(9))
    asked_at: float = field(default_factory=time.time)
    wanted_at: float = field(default_factory=time.monotonic)
    progress: str = "Waiting for other questions to end"
    answer: Answer | None = None
    cancelled: bool = False
    task: asyncio.Task[None] = field(init=False)

    async def wait(self, seconds: float) -> None:
        self.wanted_at = time.monotonic()
        await asyncio.wait([self.task], timeout=seconds)

    def cancel(self) -> None:
        self.cancelled = self.task.cancel() or self.cancelled


class Questions:
    def __init__(self, state: Callable[[], tuple[str, bool]]) -> None:
        """`state` returns the cluster's revision, and whether it is stale."""
        self._state = state
        self.by_id: dict[str, Question] = {}
        self._slots = {is_what_if: asyncio.Semaphore(MOST_AT_ONCE) for is_what_if in (False, True)}

    def ask(self, url: str, job: Job, *, is_what_if: bool) -> Question:
        """Joins the same question if it is under way, or if it was answered and nothing has changed."""
        revision, _ = self._state()
        for each in self.by_id.values():
            is_current = each.answer and not each.answer.error and each.revision == revision
            is_current = is_current and time.time() - each.asked_at < REUSED_SECONDS
            if each.url == url and not each.cancelled and (is_current or not each.task.done()):
                return each
        if len(self.by_id) >= MOST_KEPT:
            oldest = min(self.by_id.values(), key=lambda each: (not each.task.done(), each.is_what_if))
            self.by_id.pop(oldest.id).cancel()
        question = Question(url, revision, is_what_if)
        question.task = asyncio.create_task(self._answer(question, job))
        self.by_id[question.id] = question
        return question

    async def _answer(self, question: Question, job: Job) -> None:
        def is_abandoned() -> bool:
            alike = [each for each in self.by_id.values() if each.is_what_if == question.is_what_if]
            is_in_the_way = sum(not each.task.done() for each in alike) > MOST_AT_ONCE
            patience = GIVES_WAY_SECONDS if is_in_the_way else ABANDONED_SECONDS
            return time.monotonic() - question.wanted_at > patience

        def report(progress: str) -> None:
            question.progress = progress
            if is_abandoned():
                question.cancel()

        async with self._slots[question.is_what_if]:
            question.revision, question.was_stale = self._state()
            question.asked_at, question.progress = time.time(), "Working"
            try:
                question.answer = await _in_a_child(job, report)
            except OSError as error:
                question.answer = Answer(error=f"could not start a process for it: {error.strerror}")


async def _in_a_child(job: Job, report: Callable[[str], None]) -> Answer:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if (pid := os.fork()) == 0:
                _be_the_child(job, theirs)
        try:
            return await _listen(ours, report)
        finally:
            os.kill(pid, signal.SIGKILL)
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, os.waitpid, pid, 0))


async def _listen(link: socket.socket, report: Callable[[str], None]) -> Answer:
    reader, writer = await asyncio.open_unix_connection(sock=link, limit=_LONGEST_MESSAGE)
    try:
        while (line := await reader.readline()).endswith(b"\n"):
            if isinstance(message := json.loads(line), list):
                return Answer(*message)
            report(message)
        return Answer(error="its process ended without an answer, perhaps for lack of memory")
    finally:
        writer.close()


def _be_the_child(job: Job, link: socket.socket) -> NoReturn:
    progress, sending = Progress(), threading.Lock()

    def send(message: object) -> None:
        with sending:
            link.sendall(json.dumps(message).encode() + b"\n")

    def report() -> None:
        # Sending fails once the server has gone, and then so does this process.
        with suppress(OSError):
            while True:
                time.sleep(_REPORT_SECONDS)
                send(progress.describe())
        os._exit(1)

    try:
        # Collecting garbage would write to every page of the cluster, and so copy it.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        _drop_sockets(but=link.fileno())
        threading.Thread(target=report, daemon=True).start()
        send(_answer_of(job, progress))
    finally:
        os._exit(0)


def _drop_sockets(but: int) -> None:
    """A child must not keep the server's connections open. Their numbers stay taken, as objects have them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        if number > 2 and number not in (but, nothing):
            os.dup2(nothing, number)


def _answer_of(job: Job, progress: Progress) -> Answer:
    try:
        return job(progress)
    except (BerthError, OSError) as error:
        return Answer(error=str(error))
    except Exception as error:
        log.exception("could not answer a question")
        return Answer(
            error=f"Berth failed with {type(error).__name__}. The log of berth web has the details."
        )
