"""What reaches the terminal and the log."""

import json
import logging
import re
import subprocess
import sys

import pytest

from extender.cli import progress
from extender.cli.views.bars import bar
from extender.model.units import show_amount
from extender.reports.usage import Use
from extender.runtime.logs import configure_logs
from tests.cli.commands import daemon_pod
from tests.harness import wait_until
from tests.harness.objects import daemon_set, node, pod, stored

HOSTILE = "[bold]x\x1b]0;title\x07\x9b2J\r\n\u202e\x7f"
LONG = "gke-production-europe-west1-general-purpose-9f3a7c1e-x7k2"


def cluster_named(name):
    logs = stored(daemon_set(name, namespace="kube-system", cpu="1", ports=[80]))
    resources = {"nvidia.com/gpu": 8, "ephemeral-storage": "900Gi"}
    asks = {"cpu": "3500m", "requests": {"nvidia.com/gpu": 1, "ephemeral-storage": "1Gi"}, "ports": [81]}
    return [
        node(name, resources=resources, labels={"karpenter.sh/nodepool": name}),
        node("other", taints=[name], ready=False),
        logs,
        daemon_pod(logs, name, bound=False),
        pod(name, node=name, labels={"applicationId": "app", "queue": name}, **asks),
        pod("waiting", **asks),
    ]


def commands(name):
    return [
        ["nodes"],
        ["nodes", name],
        ["explain", "waiting"],
        ["capacity", "waiting"],
        ["audit"],
        ["apps"],
        ["apps", "app"],
    ]


@pytest.mark.parametrize("output", ["table", "json", "yaml"])
@pytest.mark.parametrize("command", commands(HOSTILE), ids=range(7))
def test_text_from_the_cluster_stays_text(berth, command, output):
    result = berth.run(*command, "-o", output, cluster=cluster_named(HOSTILE))
    assert "[bold]x" in result.out
    assert result.out.replace("\n", "").isprintable()


def test_text_in_an_error_stays_text(berth):
    assert berth.error("nodes", cluster=[pod(HOSTILE, cpu=HOSTILE)]).isprintable()


@pytest.mark.parametrize("command", [each for each in commands(LONG) if each != ["audit"]], ids=range(6))
def test_long_names_fit_80_columns(berth, command):
    lines = berth.run(*command, cluster=cluster_named(LONG)).out.splitlines()
    assert 40 < max(map(len, lines)) <= 80


def test_colour_is_only_for_a_terminal_that_wants_it(berth, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("NO_COLOR", raising=False)
    piped = berth.run("nodes", cluster=cluster_named("n1")).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    coloured = berth.run("nodes", cluster=cluster_named("n1")).out
    assert coloured != piped == re.sub(r"\x1b\[\d+m", "", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert berth.run("nodes", cluster=cluster_named("n1")).out == piped


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (Use(1000, 0), "..........   0%"),
        (Use(1000, 500, 200, 100), "##===+....  50%"),
        (Use(1000, 999, 1), "#========.  99%"),
        (Use(1000, 1500), "========== 150%"),
        (Use(0, 1), "========== over"),
        (Use(0, 0), "              -"),
    ],
)
def test_bars(use, expected):
    assert bar(use, 10) == expected


def test_amounts():
    assert [show_amount("cpu", each) for each in (0, 120, 1500, 10_000, -50)] == [
        "0",
        "120m",
        "1.5",
        "10",
        "-50m",
    ]
    assert [show_amount("memory", each) for each in (1023, 2**29, 3 * 2**29)] == ["1023", "512Mi", "1.5Gi"]
    assert show_amount("example.com/licence", 2048) == "2048"


def test_a_long_load_shows_progress_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    asked = []
    with progress.showing_progress(lambda: asked.append(1) or "7 pods"):
        wait_until(lambda: asked)
    assert capsys.readouterr() == ("", "Loading: 7 pods\n")


def test_help_imports_nothing_heavy():
    heavy = {"kubernetes", "aiohttp", "pydantic", "rich", "starlette", "uvicorn", "yaml", "extender_core"}
    script = "from extender.cli.main import app, sys; app(['-h'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "explain" in words
    assert not heavy & set(words)


def test_version(berth):
    assert re.fullmatch(r"berth \d+\.\d+\S*\n", berth.run("--version").out)


@pytest.mark.usefixtures("berth")
@pytest.mark.parametrize("style", ["text", "json"])
def test_a_log_record_is_one_line_and_libraries_are_quiet(style, capsys):
    configure_logs(style, "info")
    logging.getLogger("aiohttp.client").info("chatter")
    logging.getLogger("extender.kube").debug("detail")
    logging.getLogger("extender.kube").info("saw %s", HOSTILE, exc_info=ValueError("bad\nvalue"))
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert "saw [bold]x" in line and "ValueError" in line
    if style == "json":
        assert json.loads(line)["message"] == f"saw {HOSTILE}"


@pytest.mark.parametrize("columns", ["50", "80", "200"])
def test_no_summary_in_the_help_is_cut_off(berth, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    summaries = berth.run("--help").out.partition("Commands:")[2]
    assert "with the cause and a remedy." in " ".join(summaries.split())
    assert "..." not in summaries
