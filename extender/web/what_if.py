"""Turns a what-if's form into its command. A URL can give only these flags, and none of them writes."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

RELEASE_FILE = "release.yaml"


class Form(NamedTuple):
    title: str
    values: tuple[str, ...] = ()  # Each field is named after its flag.
    switches: tuple[str, ...] = ()
    argument: str | None = None


_MOVING = "delete-emptydir-data", "allow-downtime"
FORMS = {
    "simulate": Form(
        "Simulate",
        ("drain", "lose", "lose-each", "add", "namespace"),
        ("outage", "at-max", "delete-emptydir-data"),
    ),
    "consolidate": Form(
        "Consolidate", ("selector", "survive", "headroom", "max-moves"), ("at-max", *_MOVING)
    ),
    "drain": Form("Plan a drain", (), (*_MOVING, "allow-pending"), "nodes"),
    "make-room": Form("Make room", ("namespace",), (*_MOVING, "allow-pending"), "name"),
}


def fault_in(command: str, given: Sequence[tuple[str, str]]) -> str | None:
    """To leave out a part of a URL would be to answer another question."""
    form, seen = FORMS[command], set()
    known = {*form.values, *form.switches, form.argument, "run", command == "simulate" and "release"}
    for name, value in given:
        if name not in known:
            return f"{name[:40]}: {form.title} has no such field."
        if name in seen:
            return f"{name}: give it once, with commas between names."
        if name in form.switches and value not in ("on", "1", "true"):
            return f"{name}: give it as {name}=on, or leave it out."
        seen.add(name)
    return None


def arguments_of(command: str, fields: Mapping[str, str], own_flags: Sequence[str]) -> list[str]:
    """`own_flags` come from the server's command line. A pasted release is read from standard input."""
    form, words = FORMS[command], [command]
    argument = fields.get(form.argument or "", "")
    # What begins with a dash must not be read as a flag.
    words += [argument] if argument and not argument.startswith("-") else []
    for name in form.values:
        if value := fields.get(name):
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    words += [f"--{name}" for name in form.switches if name in fields]
    words += ["-f", "-"] if command == "simulate" and "release" in fields else []
    return [*words, *own_flags, *(["--", argument] if argument.startswith("-") else [])]


def as_typed(arguments: Sequence[str]) -> str:
    before = ["", *arguments]
    words = [
        RELEASE_FILE if pair == ("-f", "-") else pair[1] for pair in zip(before, arguments, strict=False)
    ]
    return shlex.join(["berth", *words])
