"""Reads the page as a person does, and compares each view with the JSON of the command that it shows."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from extender.model.units import show_amount
from extender.runtime.logs import plain

_WORDS = "(each) => each.textContent.replace(/\\s+/g, ' ').trim()"


def percent(amounts, resource):
    return f"{100 * amounts['requested'].get(resource, 0) // amounts['allocatable'][resource]}%"


def as_shown(text):
    return " ".join(re.sub(r"`([^`]+)`", r"\1", plain(text)).split())


class Reader:
    def __init__(self, page, berth):
        self.page, self._berth, self.url = page, berth, None

    def open(self, path, **fields):
        self.page.goto(f"{self.url}{path}{'?' * bool(fields)}{urlencode(fields)}")
        self.wait()

    def click(self, selector):
        with self.page.expect_navigation():
            self.page.locator(selector).first.click()
        self.wait()

    def wait(self):
        self.page.wait_for_function("() => !document.querySelector('[data-running]')", polling=100)

    def texts(self, selector):
        return self.page.eval_on_selector_all(selector, f"(all) => all.map({_WORDS})")

    def text(self, selector):
        (only,) = self.texts(selector)
        return only

    def rows(self, part):
        cells = f"(rows) => rows.map((row) => [...row.cells].map({_WORDS}))"
        return self.page.eval_on_selector_all(f"[data-part={part}] tbody tr", cells)

    def run(self, *arguments):
        # Playwright keeps an event loop running in this thread, and a command starts one of its own.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._berth.run, *arguments).result()

    def command(self):
        berth, *arguments = shlex.split(self.page.locator(".command code").text_content())
        assert berth == "berth"
        return arguments

    def json(self):
        """What a person gets who types the page's command."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._berth.json, *self.command()).result()

    def check_every_view(self):
        """Returns what the commands said, so that a test can show that there was something to compare."""
        found = {}
        for path, check in (
            ("/", self.check_nodes),
            ("/waiting", self.check_waiting),
            ("/queues", self.check_queues),
            ("/audit", self.check_audit),
        ):
            self.open(path)
            found[path] = check(self.json())
        return found

    def check_nodes(self, data, resource="cpu"):
        items = [each for each in data["items"] if resource in each["allocatable"]]
        shown = dict(zip(self.texts(".tile .name"), self.texts(".tile b"), strict=True))
        assert shown == {as_shown(each["name"]): percent(each, resource) for each in items}
        if items:
            whole, requested, reserved = (
                sum(each[plane][resource] for each in items)
                for plane in ("allocatable", "requested", "reserved")
            )
            requested, whole, free = (
                show_amount(resource, each) for each in (requested, whole, whole - requested - reserved)
            )
            assert self.texts(f".total[data-resource='{resource}'] .quiet span") == [
                f"{requested} of {whole}",
                f"{free} free",
            ]
        return items

    def check_node(self, data):
        pods = [
            [as_shown(f"{pod['namespace']}/{pod['name']}"), show_amount("cpu", pod["requests"]["cpu"])]
            for pod in data["pods"]
        ]
        assert [row[:2] for row in self.rows("pods")] == pods
        assert [row[0] for row in self.rows("reserved")] == list(map(as_shown, data["reservedFor"]))
        for resource in ("cpu", "memory", "pods"):
            requested, whole, daemons, reserved = (
                show_amount(resource, data[plane][resource])
                for plane in ("requested", "allocatable", "daemonSetRequested", "reserved")
            )
            words = f"{requested} of {whole} requested, {daemons} by DaemonSets · {reserved} reserved"
            assert self.text(f"[data-resource={resource}] .quiet").startswith(words)
        return data

    def check_waiting(self, data):
        items = data["items"]
        assert [each.lower() for each in self.texts(".cause")] == [
            as_shown(each["reason"]).lower() for each in items
        ]
        assert self.texts(".remedy") == [as_shown(each["remedy"]) for each in items]
        counts = [int(re.search(r" · (\d+) pod", each)[1]) for each in self.texts(".waiting b + p")]
        assert counts == [len(each["pods"]) + each["neverCreated"] for each in items]
        return items

    def check_pod(self, data):
        assert self.texts("[data-part=fits] a") == list(map(as_shown, data["fits"]))
        assert all(as_shown(each) in self.text(".verdict") for each in data["remedies"])
        for number, reason in enumerate(data["reasons"], 1):
            if nodes := reason["nodes"]:
                assert self.text(f"#reason-{number} b").lower() == as_shown(reason["reason"]).lower()
                assert sorted(self.texts(f"#reason-{number} a")) == sorted(
                    as_shown(each["name"]) for each in nodes
                )
                assert set(self.texts(f"#reason-{number} dd")) == {
                    as_shown(each["detail"]) for each in nodes
                } - {""}
        return data

    def check_queues(self, data):
        assert self.texts("[data-queue] > div > b") == [as_shown(each["name"]) for each in data["queues"]]
        for queue, shown in zip(data["queues"], self.texts("[data-queue]"), strict=True):
            for name in queue["max"] or queue.get("guaranteed") or ["cpu"]:
                assert f": {show_amount(name, queue['used'].get(name, 0))} used" in shown
            for key, words in (
                ("max", "max {}"),
                ("guaranteed", "{} guaranteed"),
                ("borrowed", "{} of it borrowed"),
            ):
                amounts = queue.get(key, {}).items()
                assert all(words.format(show_amount(*each)) in shown for each in amounts if each[1])
        places = [(app, task["line"]) for app in data["items"] for task in app["tasks"] if "line" in task]
        firsts = {
            (as_shown(app["id"]), as_shown(line["waitsFor"])) for app, line in places if line["position"] == 1
        }
        shown = [each for each in self.texts(".next li") if each.startswith("Next")]
        assert len(shown) == len(firsts)
        assert all(any(app in each and each.endswith(need) for each in shown) for app, need in firsts)
        return firsts

    def check_audit(self, data):
        assert sorted(self.texts(".finding")) == sorted(as_shown(each["message"]) for each in data["items"])
        return data["items"]

    def check_simulation(self, data):
        placed = [[each["pod"], each["from"] or "\N{EN DASH}", each["to"]] for each in data["placements"]]
        assert self.rows("placements") == [list(map(as_shown, row)) for row in placed]
        for key in ("stranded", "blocked"):
            assert sorted(self.texts(f"[data-part={key}] td:first-child p")) == sorted(
                as_shown(each["pod"]) for each in data[key]
            )
        assert self.texts(".pair[data-resource=cpu] .quiet span:first-child") == [
            f"{percent(usage, 'cpu')} of {show_amount('cpu', usage['allocatable']['cpu'])}"
            for usage in (data["before"], data["after"])
        ]
        assert len(self.texts("[data-part=unchecked] li")) == len(data["unchecked"])
        succeeds = data["result"] == "fits" and not (data["blocked"] or data["lost"])
        assert self.page.locator(".verdict.good").count() == succeeds
        return data

    def check_plan(self, data):
        moves = [[as_shown(each[key]) for key in ("pod", "from", "to")] for each in data["moves"]]
        assert [row[:3] for row in self.rows("moves")] == moves
        assert [row[0] for row in self.rows("removed")] == list(map(as_shown, data.get("remove", ())))
        kept = [(as_shown(each["node"]), as_shown(each["reason"])) for each in data.get("kept", ())]
        assert [(row[0], row[-1]) for row in self.rows("kept")] == kept
        assert len(self.rows("unresolved")) == len(data["unresolved"])
        if "remove" in data:
            marked = (f".pair[data-node] > :nth-child({side}) > :first-child .marked" for side in (2, 3))
            assert [self.page.locator(each).count() for each in marked] == [len(moves)] * 2
        if data.get("monthlySaving") is not None:
            assert f"{data['monthlySaving']:,.2f}" in self.texts(".figures dd")
        return data
