"""Draws how a resource is used. Each part has its own mark, so the bar can be read without colour."""

from extender.cli.output import BLUE, DIM, GREEN, RED, YELLOW, Styled, styled
from extender.reports.usage import Use

LEGEND = "# DaemonSets' pods   = other pods   + reserved for DaemonSets   . free"
_MARKS = (("#", BLUE), ("=", GREEN), ("+", YELLOW), (".", DIM))


def bar(use: Use, cells: int) -> Styled:
    """Draws `cells` marks, followed by the percentage that is requested."""
    parts = (use.daemon, use.requested - use.daemon, use.reserved, max(use.free, 0))
    whole = sum(parts)
    if not whole:
        return styled((" " * cells + "    -" if cells else "   -", DIM))
    # The percentage is rounded down, so that 100% means full.
    percent = f"{min(100 * use.requested // use.allocatable, 999)}%" if use.allocatable else "over"
    number = (f"{percent:>4}", RED if use.free < 0 else None)
    if not cells:
        return styled(number)
    exact = [part * cells / whole for part in parts]
    # Every part gets at least one mark, but the two kinds of request share one when both are tiny.
    least = [int(part > 0) for part in parts]
    if exact[0] + exact[1] < 1.5:
        least[0 if parts[0] <= parts[1] else 1] = 0
    sizes = [max(floor, round(share)) for floor, share in zip(least, exact, strict=True)]
    while (excess := sum(sizes) - cells) != 0:
        step = 1 if excess > 0 else -1
        adjustable = [
            index for index, size in enumerate(sizes) if parts[index] and size - step >= least[index]
        ]
        sizes[max(adjustable, key=lambda index: step * (sizes[index] - exact[index]))] -= step
    marks = [(mark * size, colour) for (mark, colour), size in zip(_MARKS, sizes, strict=True)]
    return styled(*marks, (" ", None), number)
