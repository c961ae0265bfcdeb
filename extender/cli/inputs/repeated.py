"""The rule for a repeated flag: a list adds up, and of any other the last counts, as in kubectl."""

from copy import copy
from typing import Any

from typer import Context
from typer.core import TyperGroup

from extender.cli.output import complain

_FILE_METAVARS = ("FILE", "KUBECONFIG")


class WarnsOfDroppedFiles(TyperGroup):
    """Warns, for every command, when a later flag replaces a file that an earlier one named."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _warn(command, arguments)
        return name, command, arguments


def _warn(command: Any, arguments: list[str]) -> None:
    # The arguments are parsed once more, by a copy of the command whose file flags keep every value.
    collector = copy(command)
    collector.params = [copy(each) for each in command.params]
    flags = [each for each in collector.params if each.metavar in _FILE_METAVARS and not each.multiple]
    flags = [each for each in flags if each.param_type_name == "option"]
    for flag in flags:
        flag.multiple = True
    values, _, _ = collector.make_parser(Context(collector, resilient_parsing=True)).parse_args([*arguments])
    for flag in flags:
        files = values.get(flag.name) or []
        if dropped := ", ".join(dict.fromkeys(each for each in files if each != files[-1])):
            spelling = max(flag.opts, key=len)
            complain(f"warning: only the last {spelling} counts: using {files[-1]}, and ignoring {dropped}")
