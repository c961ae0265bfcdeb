"""Options that several commands share. Each command gives the default, as in `output: Output = ...`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

if TYPE_CHECKING:
    from extender.cli.inputs.source import Source


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    HTML = "html"


class LogStyle(StrEnum):
    TEXT = "text"
    JSON = "json"


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Kubeconfig = Annotated[
    Path | None, Option(metavar="FILE", help="Default: $KUBECONFIG, then ~/.kube/config, then in-cluster.")
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context to use.")]
Snapshot = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="Read the output of `berth snapshot`, `kubectl get nodes,pods,daemonsets -A -o json` or "
        "`kubectl cluster-info dump`, not a live cluster. Repeatable.",
    ),
]
SchedulerConfigFile = Annotated[
    Path | None, Option(metavar="FILE", help="kube-scheduler's --config: its profiles and ignored resources.")
]
PolicyFile = Annotated[Path | None, Option(metavar="FILE", help="The policy, in YAML or JSON.")]
ClusterSource: TypeAlias = "Source"  # `with_flags` builds it from these flags, each with its default.
SOURCE_FLAGS: dict[str, tuple[Any, Any]] = {
    "kubeconfig": (Kubeconfig, None),
    "context": (Context, None),
    "snapshot": (Snapshot, None),
    "policy": (PolicyFile, None),
    "scheduler_config": (SchedulerConfigFile, None),
}
MetricsListen = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")
]
Output = Annotated[Format, Option("--output", "-o", help="The output format.")]
PlanOutput = Annotated[PlanFormat, Option("--output", "-o", help="The output format.")]
Demo = Annotated[bool, Option("--demo", help="Show a bundled cluster.")]
LogFormat = Annotated[LogStyle, Option(help="The format of log lines.")]
LogLevel = Annotated[Level, Option(help="The least severe level that is logged.")]
Namespace = Annotated[
    str | None,
    Option("--namespace", "-n", metavar="NAMESPACE", help="Default: the context's namespace, or default."),
]
OnlyNamespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAMESPACE", help="Default: every namespace.")
]
Manifest = Annotated[
    list[Path] | None,
    Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="A manifest with a pod or a workload; - is standard input. Repeatable.",
    ),
]
Kustomize = Annotated[
    list[Path] | None,
    Option("--kustomize", "-k", metavar="DIR", help="In place of -f: build this folder, with kubectl."),
]
Recursive = Annotated[bool, Option("--recursive", "-R", help="Read the subfolders of -f's folders too.")]
ServerDryRun = Annotated[
    bool,
    Option(
        "--server-dry-run",
        help="Ask the API server what it would make of each pod of -f, webhooks included. "
        "It stores nothing, but needs the right to create pods.",
    ),
]
AllowUnchecked = Annotated[
    bool, Option("--allow-unchecked", help="Exit with 0 even if something could not be checked.")
]
PodName = Annotated[
    str | None,
    Argument(metavar="POD", help="A pod or a workload of the cluster: NAME, NAMESPACE/NAME or KIND/NAME."),
]


DeleteEmptyDirData = Annotated[
    bool,
    Option("--delete-emptydir-data", help="Let pods with emptyDir volumes go, and lose what is in those."),
]
AllowDowntime = Annotated[
    bool,
    Option("--allow-downtime", help="Move a pod even if its workload then has no ready pod for a while."),
]
