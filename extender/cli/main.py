"""The `berth` command. Each command imports what it needs when it runs, so that --help answers at once."""

import sys
from typing import Annotated

import typer

from extender.cli.apps import apps
from extender.cli.audit import audit
from extender.cli.capacity import capacity
from extender.cli.control import control
from extender.cli.demo import demo
from extender.cli.explain import explain
from extender.cli.nodes import nodes
from extender.cli.output import complain
from extender.cli.plan import plan
from extender.cli.serve import serve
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


# --help lists the commands in this order.
app.command()(demo)
app.command()(serve)
app.command()(nodes)
app.command()(explain)
app.command()(capacity)
app.command()(audit)
app.command()(apps)
app.command()(plan)
app.command()(control)


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (BerthError, OSError) as error:  # A traceback would exit with 1, which `audit` uses for findings.
        complain(f"error: {error}")
        sys.exit(2)
