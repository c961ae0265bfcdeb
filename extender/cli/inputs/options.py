"""Options that several commands share. Each command gives the default, as in `output: Output = ...`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


class LogStyle(StrEnum):
    TEXT = "text"
    JSON = "json"


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Kubeconfig = Annotated[
    Path | None,
    Option(
        "--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, then ~/.kube/config, then in-cluster."
    ),
]
Context = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Snapshot = Annotated[
    list[Path] | None,
    Option(
        "--snapshot",
        metavar="FILE",
        help="Read the output of `berth snapshot`, `kubectl get nodes,pods,daemonsets -A -o json` or "
        "`kubectl cluster-info dump`, not a live cluster. Repeatable.",
    ),
]
SchedulerConfigFile = Annotated[
    Path | None,
    Option(
        "--scheduler-config",
        metavar="FILE",
        help="kube-scheduler's --config: its scores and ignored resources.",
    ),
]
PolicyFile = Annotated[Path | None, Option("--policy", metavar="FILE", help="The policy, in YAML or JSON.")]
MetricsListen = Annotated[
    str | None,
    Option("--metrics-listen", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here."),
]
Output = Annotated[Format, Option("--output", "-o", help="The output format.")]
LogFormat = Annotated[LogStyle, Option("--log-format", help="The format of log lines.")]
LogLevel = Annotated[Level, Option("--log-level", help="The least severe level that is logged.")]
Namespace = Annotated[
    str | None,
    Option("--namespace", "-n", metavar="NAMESPACE", help="Default: the context's namespace, or default."),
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
ServerDryRun = Annotated[
    bool,
    Option(
        "--server-dry-run",
        help="Ask the API server what it would make of each pod of -f, webhooks included. "
        "It stores nothing, but needs the right to create pods.",
    ),
]
PodName = Annotated[
    str | None,
    Argument(
        metavar="POD",
        help="A pod or a workload of the cluster: NAME, NAMESPACE/NAME or KIND/NAME.",
        show_default=False,
    ),
]
