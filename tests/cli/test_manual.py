"""The manual shows what the commands print, their advice works, and its links lead somewhere."""

import re

import pytest

from tests.cli.commands import EXAMPLES

ROOT = EXAMPLES.parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "bench/README.md", *sorted(ROOT.glob("docs/*.md"))]
SHOWN = {
    command: output
    for page in PAGES
    for command, output in re.findall(r"```console\n\$ berth (.*)\n((?:.*\n)*?)```", page.read_text())
}


@pytest.fixture(autouse=True)
def in_a_clone(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_the_manual_shows_every_command():
    assert {command.split()[0] for command in SHOWN} == {
        "pending",
        "nodes",
        "explain",
        "capacity",
        "audit",
        "make-room",
        "drain",
        "consolidate",
        "apps",
        "simulate",
        "plan",
    }


@pytest.mark.parametrize("command", SHOWN, ids=lambda command: command.split(" --")[0])
def test_the_manual_shows_real_output(berth, command):
    assert berth.run(*command.split()).out == SHOWN[command]


def test_the_commands_that_the_output_advises_succeed(berth):
    advised = {
        (*advice.split(), *re.search(r"--snapshot \S+", command)[0].split())
        for command, output in SHOWN.items()
        for advice in re.findall(r"`berth\s([^`]*)`", output)
    }
    assert "make-room" in {arguments[0] for arguments in advised}
    for arguments in advised:
        assert berth.run(*arguments).code == 0, arguments
        if arguments[0] == "make-room":
            plan = berth.json(*arguments)
            assert plan["moves"] and all(move["to"] for move in plan["moves"]) and not plan["unresolved"]


def test_two_copies_are_too_few_as_the_manual_says(berth):
    flags = re.search(r"`(--drain [^`]*)` is `stranded`", (ROOT / "docs/simulate.md").read_text())[1].split()
    assert berth.json("simulate", *flags, "--snapshot", "docs/examples/pools.yaml")["result"] == "stranded"


def test_the_files_that_the_guide_for_developers_names_exist():
    files = [
        file
        for folder in ("extender", "deploy", "tests")
        for suffix in ("py", "yaml")
        for file in ROOT.glob(f"{folder}/**/*.{suffix}")
    ]
    named = set(re.findall(r"`([\w/-]+\.(?:py|yaml))`", prose(ROOT / "docs/development.md")))
    assert named and not {name for name in named if not any(file.match(name) for file in files)}


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """Returns the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Returns the file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {file for file, _ in links(ROOT / "README.md")}
