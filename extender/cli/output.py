"""Printing. Text from a cluster or a file passes through `plain`, so it can't drive the terminal.

Rich gives colours and character widths. Its Table takes seconds for 5,000 rows, so the layout is done here.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from extender.cli.inputs.options import Format, PlanFormat
from extender.runtime.logs import plain

BOLD, DIM, RED, GREEN, YELLOW, BLUE, MAGENTA = "bold", "dim", "red", "green", "yellow", "blue", "magenta"
_GAP = "  "
_NARROWEST_COLUMN = 12

Sentence = tuple[str, str | None]  # with its colour


class Styled(str):
    """Text whose control characters are already escaped, with a coloured form for terminals."""

    parts: list[tuple[str, str | None]]

    @property
    def coloured(self) -> str:
        from rich.style import Style

        return "".join(Style.parse(colour).render(text) if colour else text for text, colour in self.parts)


def styled(*parts: tuple[str, str | None]) -> Styled:
    """Join pieces of text, each with its colour."""
    safe = [(plain(text), colour) for text, colour in parts]
    result = Styled("".join(text for text, _ in safe))
    result.parts = safe
    return result


def uses_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else 80


def say(text: str = "", colour: str | None = None, *, indent: int = 0, hang: int = 0) -> None:
    """Print a paragraph, wrapped between words so that names stay whole."""
    import textwrap

    lines = textwrap.wrap(
        plain(text),
        width(),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines or [""]:
        print(styled((line, colour)).coloured if uses_colour() else line)


def say_rest(number: int, indent: int = 2) -> None:
    if number > 0:
        say(f"and {number:,} more (-o json lists all)", indent=indent)


def print_notes(notes: Sequence[str]) -> None:
    if notes:
        print()
    for note in notes:
        say(f"Note: {note}", hang=6)


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr)


def print_data(data: Any, output: Format | PlanFormat) -> None:
    """Print JSON or YAML, with every character outside printable ASCII escaped."""
    if output in (Format.YAML, PlanFormat.YAML):
        from extender.config.documents import write_yaml

        sys.stdout.write(write_yaml(data))
        return
    print(json.dumps(data, indent=2))


class Screen:
    """Separates the answers of a command that keeps running. On a terminal, each table replaces the last."""

    def __init__(self, output: Format) -> None:
        self._output = output
        self._shown: object = None

    def begin_answer(self, answer: object) -> bool:
        """Makes way for an answer. Returns False if it is the one that is shown already."""
        if answer == self._shown:
            return False
        from rich.console import Console

        if self._output == Format.TABLE and (console := Console()).is_interactive:
            console.clear()
        elif self._shown is not None and self._output != Format.JSON:
            print("---" if self._output == Format.YAML else "")
        self._shown = answer
        return True

    def end_answer(self) -> None:
        """Without YAML's end marker, a pipe's reader can't tell a document is whole until the next begins."""
        if self._output == Format.YAML:
            print("...")
        sys.stdout.flush()


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right: Iterable[int] = (),
    whole: Iterable[int] = (),
) -> None:
    """Print columns as kubectl does. `right` holds the indexes of the columns to align right.

    A table that is too wide has its widest text columns folded onto further lines, so nothing is cut off.
    Those in `whole` are never folded. They hold the names of nodes, which people copy and search for.
    A name that leaves no room for the other columns gets a line of its own.
    """
    right, whole = set(right), sorted(whole)
    cells: list[list[str]] = [[styled((title, BOLD)) for title in header]]
    cells += [[cell if isinstance(cell, Styled) else plain(cell) for cell in row] for row in rows]
    widths = [max(_columns(row[index]) for row in cells) for index in range(len(header))]
    floors = [
        wide
        if index in right
        else max(
            min(wide, _NARROWEST_COLUMN), *(len(r[index]) for r in cells if isinstance(r[index], Styled))
        )
        for index, wide in enumerate(widths)
    ]
    room = width() - len(_GAP) * (len(header) - 1)
    unfolded = [widths[index] if index in whole else floor for index, floor in enumerate(floors)]
    _shrink(widths, unfolded if sum(unfolded) <= room else floors, room)
    colour = uses_colour()
    lines = []
    for row in cells:
        apart = {index: row[index] for index in whole if _columns(row[index]) > widths[index]}
        folded = [[""] if index in apart else _fold(cell, widths[index]) for index, cell in enumerate(row)]
        if 0 in apart:
            lines.append(apart.pop(0))
        for line in range(max(map(len, folded))):
            pieces = []
            for index, parts in enumerate(folded):
                part = parts[line] if line < len(parts) else ""
                padding = " " * (widths[index] - _columns(part))
                shown = part.coloured if colour and isinstance(part, Styled) else part
                pieces.append(padding + shown if index in right else shown + padding)
            lines.append(_GAP.join(pieces).rstrip())
        lines += [f"  {header[index]}: {name}" for index, name in apart.items()]
    print("\n".join(lines))


def _shrink(widths: list[int], floors: list[int], room: int) -> None:
    widths[:] = [max(min(wide, room), floor) for wide, floor in zip(widths, floors, strict=True)]
    while sum(widths) > room:
        foldable = [index for index, wide in enumerate(widths) if wide > floors[index]]
        if not foldable:
            return
        widths[max(foldable, key=widths.__getitem__)] -= 1


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fold(text: str, wide: int) -> list[str]:
    parts = []
    while _columns(text) > wide:
        end = wide
        while _columns(text[:end]) > wide:
            end -= 1
        space = text.rfind(" ", wide // 3, end + 1)
        joint = max(text.rfind(mark, wide // 2, end) for mark in "/.-")
        cut = space if space > 0 else joint + 1 if joint > 0 else end
        parts.append(text[:cut])
        text = "  " + text[cut:].lstrip(" ")
    return [*parts, text]
