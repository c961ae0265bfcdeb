"""Progress on standard error, shown only once a wait has grown long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 1.5
_PIPE_SECONDS = 5.0
# `berth web` sets this to be handed the function that says how far the work is.
shown_elsewhere: ContextVar[Callable[[Callable[[], str]], None]] = ContextVar("shown_elsewhere")


@contextmanager
def showing_progress(so_far: Callable[[], str], doing: str = "Loading") -> Iterator[None]:
    """A terminal gets one line that is redrawn and then erased. A pipe gets a plain line now and then."""
    done = threading.Event()

    def show() -> None:
        if done.wait(QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, highlight=False)
        if console.is_interactive:
            with Live(console=console, transient=True, redirect_stdout=False, get_renderable=line):
                done.wait()
            return
        console.print(line())
        while not done.wait(_PIPE_SECONDS):
            console.print(line())

    def line() -> str:
        return f"{doing}: {so_far()}"

    if hand_over := shown_elsewhere.get(None):
        hand_over(line)
        done.set()
    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
