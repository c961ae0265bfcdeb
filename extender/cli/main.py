"""The `berth` command. Each command imports what it needs when it runs, so that --help answers at once."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from extender.cli.inputs.flags import with_flags
from extender.cli.output import complain
from extender.model.errors import BerthError

app = typer.Typer(
    name="berth",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"berth {version('kube-berth')}")
        raise typer.Exit


@app.callback()
def _berth(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Keep room for DaemonSets, enforce placement policy, and explain Pending pods."""


# Each is a function in the file of that name. --help lists them in this order.
_COMMANDS = (
    "demo serve pending nodes explain capacity simulate audit make_room drain consolidate "
    "apps web report snapshot plan control"
)
for _name in _COMMANDS.split():
    _command = with_flags(getattr(import_module(f"extender.cli.commands.{_name}"), _name))
    # A summary that is given is wrapped. One that Typer takes from the docstring is cut off.
    app.command(short_help=(_command.__doc__ or "").partition("\n")[0])(_command)


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
        return
    except* (BerthError, OSError) as group:  # A traceback would exit with 1, which `audit` uses for findings.
        cause = str(group.exceptions[0])
    except* MemoryError:
        cause = "out of memory (raise the limit; a snapshot needs the least as JSON in UTF-8)"
    # This comes after the handler, because an exception keeps alive all that the command had built.
    complain(f"error: {cause}")
    sys.exit(2)
