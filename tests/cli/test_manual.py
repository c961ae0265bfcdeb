"""The output that the manual shows is what the commands print."""

import re

import pytest

from tests.cli.commands import EXAMPLES

ROOT = EXAMPLES.parents[1]
SESSIONS = [
    session
    for page in ("README.md", "docs/commands.md", "docs/starved-daemonset.md", "docs/node-pool-upgrade.md")
    for session in re.findall(r"```console\n\$ berth (.*)\n((?:.*\n)*?)```", (ROOT / page).read_text())
]


def test_the_manual_shows_every_command():
    assert {command.split()[0] for command, _ in SESSIONS} == {
        "pending",
        "nodes",
        "explain",
        "capacity",
        "audit",
        "make-room",
        "apps",
        "simulate",
    }


@pytest.mark.parametrize(
    ("command", "shown"), SESSIONS, ids=[command.split(" --")[0] for command, _ in SESSIONS]
)
def test_the_manual_shows_real_output(berth, monkeypatch, command, shown):
    monkeypatch.chdir(ROOT)
    assert berth.run(*command.split()).out == shown
