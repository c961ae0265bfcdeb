"""Draws amounts as SVG, which prints and needs no inline style. Patterns tell the parts apart."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from extender.model import units
from extender.reports.usage import OF_CLASS, Use
from extender.runtime.logs import plain

_TITLES = {"cpu": "CPU", "memory": "Memory", "pods": "Pod slots"}
_CELL_PIXELS = 16
CELL_STYLE = "".join(
    f".{layer}{height}{{--{layer}:{height}px}}" for layer in "dpr" for height in range(1, _CELL_PIXELS + 1)
)


class Part(NamedTuple):
    kind: str  # This is a class in the style sheet.
    amount: int
    tooltip: str = ""


def show_amount(resource: str, amount: int) -> str:
    """As in a table, but with commas between thousands."""
    return re.sub(r"^\d{4,}", lambda digits: f"{int(digits[0]):,}", units.show_amount(resource, amount))


def title(resource: str) -> str:
    if resource.startswith(OF_CLASS):
        return f"Devices ({resource.removeprefix(OF_CLASS)})"
    return _TITLES.get(resource) or (
        f"GPUs ({resource.partition('.')[0]})" if resource.endswith("/gpu") else resource
    )


def short_title(resource: str) -> str:
    name = resource.removeprefix(OF_CLASS).rpartition("/")[2].partition(".")[0].removeprefix("ephemeral-")
    return {"memory": "mem"}.get(name, name)


def percent(use: Use) -> str:
    """It is rounded down, so that 100% means full."""
    if not use.allocatable:
        return "over" if use.requested else "none"
    return f"{100 * use.requested // use.allocatable}%"


def free(use: Use, resource: str) -> str:
    return f"{show_amount(resource, abs(use.free))} {'short' if use.free < 0 else 'free'}"


def segments(use: Use, pods: Sequence[Part] | None = None) -> Markup:
    """The rectangles of a bar. With `pods`, each of those has its own."""
    sums = [Part("daemon", use.daemon), Part("pod", use.requested - use.daemon)]
    shapes = (
        f'<rect class="{part.kind}" x="{start:.4g}%" width="{size:.3g}%" height="100%">'
        + (f"<title>{escape(plain(part.tooltip))}</title></rect>" if part.tooltip else "</rect>")
        for part, start, size in _laid_out(use, sums if pods is None else pods)
    )
    return Markup("".join(shapes))


def cell(use: Use) -> str:
    """The classes of a small square that fills from below. A browser draws thousands of these at once."""
    tops = (use.daemon, use.requested, use.requested + use.reserved)
    whole = max(use.allocatable, tops[-1], 1)
    # Anything that is there gets a pixel, and only a full node gets them all.
    return " ".join(
        f"{layer}{max(_CELL_PIXELS * top // whole, 1)}" for layer, top in zip("dpr", tops, strict=True) if top
    )


def _laid_out(use: Use, requested: Sequence[Part]) -> Iterable[tuple[Part, float, float]]:
    parts = [each for each in (*requested, Part("reserved", use.reserved)) if each.amount > 0]
    whole, start = max(use.allocatable, sum(each.amount for each in parts)), 0
    for part in parts:
        yield part, 100 * start / whole, 100 * part.amount / whole
        start += part.amount
