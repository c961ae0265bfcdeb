"""Gives a command the shared flags, and the rule for a repeated one."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from extender.cli.inputs import options
from extender.cli.output import complain
from extender.model.errors import InputError

# `berth web` sets this, so that a command reads the cluster which the page has loaded.
held_source: ContextVar[options.ClusterSource] = ContextVar("held_source")


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a parameter called `source` into the flags that name a cluster.

    With -f come -k, -R and --server-dry-run.
    As in kubectl, a repeated list adds up, and of any other flag the last counts.
    """
    own = dict(signature(command).parameters)
    shared = dict(options.SOURCE_FLAGS) if own.pop("source", None) else {}
    if shared and "filename" in own:
        shared["server_dry_run"] = options.ServerDryRun, False
    flags = {name: (each.annotation, each.default) for name, each in own.items()} | shared
    if "filename" in own:
        flags |= {"kustomize": (options.Kustomize, None), "recursive": (options.Recursive, False)}
    files = [name for name, (kind, _) in flags.items() if get_args(kind)[0] == Path | None]
    flags |= {name: (Annotated[list[Path] | None, get_args(flags[name][0])[1]], None) for name in files}

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: Any) -> None:
        given |= {name: _last_file(name, given[name]) for name in files if given[name]}
        if "filename" in own:
            given["filename"] = _manifests(given["filename"], given.pop("kustomize"), given.pop("recursive"))
        if given.get("server_dry_run") and not given["filename"]:
            raise InputError("--server-dry-run needs -f FILE")
        if shared:
            from extender.cli.inputs.source import Source

            named = {name: given.pop(name) for name in shared}
            given["source"] = held_source.get(None) or Source(**named)
        command(**given)

    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in flags.items()
    ]
    run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    return run


def _manifests(files: list[Path] | None, folders: list[Path] | None, recursive: bool) -> list[Path] | None:
    from extender.config.manifest_files import Kustomization, manifest_files

    if folders and (files or recursive):
        raise InputError("-k can't be given with -f or -R")
    if recursive and not files:
        raise InputError("-R needs -f DIR")
    if folders:
        return [*map(Kustomization, dict.fromkeys(folders))]
    return manifest_files(files, recursive=True) if files and recursive else files


def _last_file(name: str, files: list[Path]) -> Path:
    if dropped := ", ".join(dict.fromkeys(str(each) for each in files if each != files[-1])):
        flag = f"--{name.replace('_', '-')}"
        complain(f"warning: only the last {flag} counts: using {files[-1]}, and ignoring {dropped}")
    return files[-1]
