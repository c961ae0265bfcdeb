"""The one rule for the exit code of an answer."""

from collections.abc import Sequence
from typing import NoReturn

import typer

from extender.cli.output import complain
from extender.model.unchecked import Unchecked


def conclude(unchecked: Sequence[Unchecked], *, allow_unchecked: bool, failed: bool = False) -> NoReturn:
    """`unchecked` holds what could overturn an answer that did not fail."""
    if unchecked and not (failed or allow_unchecked):
        complain("Not everything was checked, so the exit code is 1. --allow-unchecked makes it 0.")
        failed = True
    raise typer.Exit(int(failed))
