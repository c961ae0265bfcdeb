"""The page and the files in a real browser. They are in one module so that they share it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.commands import with_controllers
from tests.harness import wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.web.reader import Reader, percent
from tests.web.served import Served, snapshot_of

PATIENCE_MS = 90_000
POOL, ZONE = "eks.amazonaws.com/nodegroup", "topology.kubernetes.io/zone"
PHONE = {"width": 360, "height": 740}
RELEASE = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: new}
spec:
  replicas: 3
  selector: {matchLabels: {app: new}}
  template:
    metadata: {labels: {app: new}}
    spec:
      containers:
        - {name: new, image: new, env: [{name: KEY, value: s3cret}], resources: {requests: {cpu: 500m}}}
"""


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which(os.environ.get("BERTH_CHROMIUM") or "chromium")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs a browser: put chromium on the PATH, or name one in BERTH_CHROMIUM")
    with sync_playwright() as playwright:
        # Starting a renderer for each navigation would be most of the cost.
        frugal = ["--disable-gpu", "--renderer-process-limit=1", "--disable-site-isolation-trials"]
        browser = playwright.chromium.launch(executable_path=chromium, args=frugal)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page
        browser.close()


@pytest.fixture
def reader(tab, berth):
    """Every test also shows that no script fails, the policy blocks nothing, and no other host is asked."""
    reader, faults, urls = Reader(tab, berth), [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
        "request": lambda request: urls.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 900, "height": 500})
    yield reader
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
    assert not [url for url in urls if not url.startswith(("http://127.0.0.1:", "file:"))]


@pytest.fixture(scope="module")
def demo_server():
    with Served("--demo") as server:
        yield server


@pytest.fixture
def demo(reader, demo_server):
    reader.url = demo_server.url
    return reader


def test_each_view_has_the_figures_of_its_command(demo):
    assert all(demo.check_every_view().values())

    demo.open("/")
    assert demo.texts(".pool h2 a") == ["apps", "data", "gpu"]
    assert demo.texts("[data-pool=gpu] h3") == ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
    demo.click("[data-resource='nvidia.com/gpu']")
    assert len(demo.check_nodes(demo.json(), "nvidia.com/gpu")) == 6

    demo.open("/waiting")
    demo.click("li:has-text('data/indexer') a:text('Node by node')")
    assert demo.check_pod(demo.json())["reasons"]
    demo.click("a:text-is('apps-04')")
    assert demo.check_node(demo.json())["reservedFor"] == ["kube-system/fluent-bit"]
    sizes = demo.page.eval_on_selector_all(
        "[data-resource=cpu] rect:not(.free)",
        "(all) => all.map((each) => [each.classList[0], each.getBBox().width / each.parentNode.clientWidth])",
    )
    # The node has 8 cores, and lacks 100m for its reservation.
    drawn = [(kind, round(share * 8100, -1)) for kind, share in sizes]
    assert drawn == [("daemon", 300), ("daemon", 100), *[("pod", 1850)] * 4, ("reserved", 300)]


def test_the_keyboard_searches_and_opens_a_workload_at_a_url_that_can_be_shared(demo):
    page = demo.page
    demo.open("/audit")
    page.keyboard.press("/")
    page.keyboard.type("Postgres")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    demo.wait()
    assert demo.texts(".tile .name") == ["data-01", "data-02", "data-03"]
    assert page.locator(".tile rect.marked").count() == 3

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # This is the link that skips the header.
    for _ in range(3):
        page.keyboard.press("Tab")
    assert demo.text(":focus") == "data/postgres"
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.goto(page.url)
    demo.wait()
    assert [row[:2] for row in demo.rows("pods")] == [[f"postgres-{n}", f"data-0{n + 1}"] for n in range(3)]


def test_a_what_if_is_the_answer_of_the_command_that_it_shows(demo, tmp_path, monkeypatch):
    demo.open("/node", name="data-01")
    demo.click("a:text('It is lost')")
    assert demo.check_simulation(demo.json())["result"] == "stranded"

    demo.page.fill("#add", "data-01=2")
    demo.page.fill("#drain", "apps-01")
    demo.page.fill("#release", RELEASE)
    demo.click("button.primary")
    demo.page.reload()
    demo.wait()
    assert demo.page.input_value("#release") == RELEASE and "s3cret" not in demo.page.url
    monkeypatch.chdir(tmp_path)
    Path("release.yaml").write_text(RELEASE)
    data = demo.check_simulation(demo.json())
    assert sum(each["pod"].startswith("default/new") for each in data["placements"]) == 3
    assert data["added"] == {"data-01": 2} and "with 2 nodes like data-01 added" in demo.text(".verdict")

    with demo.page.expect_download() as saved:
        demo.page.click("text=Save as a file")
    assert Path(saved.value.path()).read_text() == demo.run(*demo.command(), "-o", "html").out


def test_plans_show_the_moves_the_saving_and_why_each_node_stays(demo):
    demo.open("/consolidate")
    demo.page.fill("#max-moves", "6")
    demo.click("button.primary")
    data = demo.check_plan(demo.json())
    assert data["monthlySaving"] and data["kept"] and 0 < len(data["moves"]) <= 6
    # Only the DaemonSets' 700m are left of a node's 8 cores.
    emptied = data["moves"][0]["from"]
    assert demo.texts(f"[data-node={emptied}] > div:last-child .meter span")[:2] == ["cpu", "8%"]

    demo.open("/drain", nodes="apps-01,gpu-01")
    assert demo.check_plan(demo.json())["unresolved"] and demo.page.locator(".verdict.bad").count()

    demo.open("/waiting")
    demo.click("li:has-text('fluent-bit') a:text('Make room')")
    assert [move["from"] for move in demo.check_plan(demo.json())["moves"]] == ["apps-04"]


def test_a_long_question_shows_progress_holds_nothing_up_and_can_be_cancelled(demo, demo_server):
    page = demo.page
    page.goto(f"{demo.url}/simulate?add=apps-01%3D5000&lose-each=node")
    expect(page.locator("#progress")).to_contain_text("placements tried")
    (worker,) = demo_server.questions()
    worker.suspend()  # Now it lasts on any machine.

    other = page.request.get(f"{demo.url}/node?name=gpu-06")
    question = re.search(r'data-question="(.*?)"', other.text())[1]
    wait_until(lambda: "gpu-32" in page.request.get(f"{demo.url}/questions/{question}").text())
    assert worker.is_running()

    page.click("#cancel")
    expect(page.locator("#view h2")).to_have_text("Cancelled")
    wait_until(lambda: not worker.is_running(), what="the question's process to end")


def test_a_report_opens_from_a_file_and_prints_in_light_colours(demo, tmp_path):
    demo.open("/")
    source = demo.command()[1:]
    file = tmp_path / "report.html"
    file.write_text(demo.run("report", *source).out)
    said = {
        each: json.loads(demo.run(each, *source, "-o", "json").out)
        for each in ("nodes", "pending", "apps", "audit")
    }

    demo.page.goto(file.as_uri())
    assert demo.texts(".verdict p")[0] == "7 pods are waiting, and the audit finds 1 problem."
    assert demo.check_nodes(said["nodes"]) and demo.check_waiting(said["pending"])
    assert demo.check_queues(said["apps"]) and demo.check_audit(said["audit"])
    assert demo.page.locator("script, link, img, [href]:not(use)").count() == 0

    backgrounds = []
    for media in ("screen", "print"):
        demo.page.emulate_media(media=media, color_scheme="dark")
        backgrounds.append(demo.page.evaluate("getComputedStyle(document.body).backgroundColor"))
    demo.page.emulate_media(media="null", color_scheme="null")
    assert backgrounds == ["rgb(15, 19, 25)", "rgb(255, 255, 255)"]


def test_a_link_from_another_site_takes_one_more_click(demo, tmp_path):
    elsewhere = tmp_path / "wiki.html"
    elsewhere.write_text(f'<a href="{demo.url}/node?name=gpu-01">a node</a>')
    demo.page.goto(elsewhere.as_uri())
    demo.click("a")
    assert "gpu-32" not in demo.page.content()
    demo.click("text=Open the view")
    assert demo.text("h1") == "gpu-01"


def test_long_names_and_markup_stay_text_in_every_view_and_fit_a_phone(reader, tmp_path):
    def odd(word):
        return f"{word}<img src=x onerror=alert(1)>\"'&amp;{{{{7*7}}}}<\\script>#?{'x' * 180}"

    labels = {
        POOL: odd("pool") + "\u202e",
        ZONE: odd("zone"),
        "node.kubernetes.io/instance-type": odd("type"),
        odd("k"): odd("v"),
    }
    space, gpu = odd("space"), f"example.com/{odd('gpu')}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": odd("set"), "uid": "set"}}
    ready = {"phase": "Running", "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    refused = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": odd("said") + "\u202e",
    }
    objects = [
        node(odd("a"), labels=labels | {"first": "yes"}, resources={gpu: 1}),
        node(odd("b"), labels=labels),
        node(
            odd("c"), labels=labels, taints=[{"key": odd("taint"), "value": odd("v"), "effect": "NoSchedule"}]
        ),
        *(pod(odd(f"pod-{on}"), namespace=space, owner=owner, node=odd(on), cpu="1", **ready) for on in "ab"),
        pod(
            odd("hog"),
            namespace=space,
            node=odd("c"),
            cpu="9",
            annotations={"karpenter.sh/do-not-disrupt": odd("v")},
        ),
        pod(
            odd("waits"),
            namespace=space,
            labels={"queue": "batch", "applicationId": odd("app")},
            cpu="1",
            nodeSelector={odd("k"): odd("other")},
            status={"conditions": [refused]},
        ),
        daemon_set(odd("agent"), namespace=space, cpu="100m", tolerations=[{"operator": "Exists"}]),
    ]
    snapshot = snapshot_of(
        tmp_path, with_controllers([stored(each, creationTimestamp=odd("time")) for each in objects])
    )
    (policy := tmp_path / "<b>policy.yaml").write_text("queues: {root.batch: {max: {cpu: 8}}}")
    page = reader.page
    page.set_viewport_size(PHONE)

    def check_text_and_width():
        assert page.locator("img, body script").count() == 0 and "\u202e" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], page.url

    def wait_and_check():
        Reader.wait(reader)
        check_text_and_width()

    reader.wait = wait_and_check
    with Served("--snapshot", snapshot, "--policy", policy) as server:
        reader.url = server.url
        assert all(reader.check_every_view().values())
        reader.open("/", q="<IMG src=x onerror=alert(1)>\"'")
        reader.click(".found a:has-text('set<img')")
        assert len(reader.rows("pods")) == 2
        reader.click(".tile")
        assert reader.check_node(reader.json())["name"] == odd("a")
        reader.open("/node", name=odd("c"))
        assert "taint taint<img" in reader.text("ul.labels")
        reader.open("/waiting")
        reader.click("a:text('Node by node')")
        assert "Its scheduler says: said<img" in reader.text("#view")
        assert reader.check_pod(reader.json())["reasons"]
        reader.open("/simulate", drain="first=yes")
        assert reader.check_simulation(reader.json())["placements"]
        reader.open("/consolidate", run=1)
        assert reader.check_plan(reader.json())["moves"]

        page.goto(f"{server.url}/simulate")
        page.fill("#release", pasted := "</textarea><img src=x onerror=alert(1)>: [")
        page.fill("#lose", odd("nothing")[:40])
        reader.click("button.primary")
        assert page.input_value("#release") == pasted and "standard input" in reader.text(".verdict.bad")

        (report := tmp_path / "report.html").write_text(reader.run("report", "--snapshot", snapshot).out)
        page.goto(report.as_uri())
        check_text_and_width()


def test_a_large_cluster_is_squares_that_open_into_pages_of_nodes(reader, tmp_path):
    nodes = [stored(node(f"n{index:03}", labels={ZONE: "a" if index < 250 else "b"})) for index in range(260)]
    snapshot = snapshot_of(tmp_path, [*nodes, stored(pod("web", node="n245", cpu="3"))])
    with Served("--snapshot", snapshot) as server:
        reader.url = server.url
        reader.open("/")
        titles = reader.page.eval_on_selector_all(".cells a", "(all) => all.map((each) => each.title)")
        assert titles == [f"{each['name']}: {percent(each, 'cpu')}" for each in reader.json()["items"]]
        reader.click("h3 a:text-is('a')")
        reader.click("a:text-is('Next')")
        assert reader.texts(".tile .name") == [f"n{index}" for index in range(240, 250)]
        assert reader.text("[data-node=n245] b") == "75%"

    expect(reader.page.locator("#stale")).to_contain_text("berth web is not answering")


def test_the_page_follows_a_real_cluster_from_empty_and_says_when_it_has_lost_it(
    reader, plane, api, proxy, tmp_path
):
    page = reader.page
    with Served("--kubeconfig", proxy.kubeconfig) as server:
        reader.url = server.url
        assert not any(reader.check_every_view().values())
        reader.open("/consolidate", run=1)
        assert reader.check_plan(reader.json())["kept"] == []
        reader.open("/")
        assert reader.text("#view h2") == "The cluster has no nodes"

        page.evaluate("window.isSameLoad = true")
        plane.start_controllers("deployment", "replicaset")
        plane.start_kubelet()
        api.create_all([node(name, labels={POOL: "main", ZONE: name[-1]}) for name in ("n-a", "n-b")])
        secret = {
            "name": "web",
            "image": "pause",
            "args": ["s3cret"],
            "resources": {"requests": {"cpu": "1"}},
        }
        api.create_all([deployment("web", replicas=2, containers=[secret]), daemon_set("logs", cpu="500m")])
        api.create(pod("big", cpu="3500m", labels={"queue": "batch"}, annotations={"note": "s3cret"}))
        replicas = wait_until(lambda: len(pods := api.list("pods", labels="app=web")) == 2 and pods)
        expect(page.locator(".tile b")).to_have_text(["0%", "0%"])
        page.focus("[data-node=n-b]")
        for each, name in zip(replicas, ("n-a", "n-b"), strict=True):
            api.bind(each["metadata"]["name"], name)
        expect(page.locator(".tile b")).to_have_text(["25%", "25%"])
        assert page.evaluate("window.isSameLoad") and reader.text(":focus .name") == "n-b"
        wait_until(lambda: api.get("deployments", "web")["status"].get("readyReplicas") == 2)

        # With no policy, the nodes show what DaemonSets lack, and a what-if is for a stock scheduler.
        reader.open("/node", name="n-a")
        assert reader.check_node(reader.json())["reserved"]["cpu"] == 500
        reader.open("/simulate", drain="n-a")
        data = reader.check_simulation(reader.json())
        assert (data["result"], data["scheduler"], len(data["placements"])) == ("fits", "stock", 1)
        assert "stock scheduler" in reader.text("#view")

        published = {"name": "berth", "namespace": "kube-system", "labels": {"berth.internal/policy": "true"}}
        api.create(
            {
                "kind": "ConfigMap",
                "metadata": published,
                "data": {"policy.yaml": "queues: {root.batch: {max: {cpu: 3}}}"},
            }
        )
        expect(page.locator("#changed")).to_be_visible()
        reader.open("/queues")
        expect(page.locator("[data-queue='root.batch']")).to_contain_text("max 3")
        found = reader.check_every_view()
        assert found["/"] and found["/waiting"] and found["/queues"]
        reader.open("/pod", name="default/big")
        assert reader.check_pod(reader.json())["reasons"]
        reader.open("/workload", namespace="default", kind="Deployment", name="web")
        assert sorted(row[1] for row in reader.rows("pods")) == ["n-a", "n-b"]
        reader.open("/consolidate", run=1)
        assert len(reader.check_plan(reader.json())["remove"]) == 1

        # A report of the cluster is that of its snapshot, but for the time.
        source = "--kubeconfig", proxy.kubeconfig
        (saved := tmp_path / "saved.json").write_text(reader.run("snapshot", *source).out)
        live, later = (
            re.sub(r"The cluster at .* UTC|for \d+[sm]\b", "", reader.run("report", *flags).out)
            for flags in (source, ("--snapshot", saved))
        )
        assert live == later and "n-a" in live and "s3cret" not in live

        reader.open("/")
        proxy.go_down()
        expect(page.locator("#stale")).to_contain_text("lost contact with the API server")
        assert reader.text("#state") == "Stale" and reader.texts(".tile b") == ["25%", "25%"]
        reader.open("/simulate", lose="n-b")
        assert "stale" in reader.text("#view .notice:visible >> nth=0")
        assert "Save as a file" not in reader.text("#view")
        reader.open("/")
        api.delete("nodes", "n-b")
        proxy.come_back()
        expect(page.locator(".tile .name")).to_have_text(["n-a"])
        expect(page.locator("#stale")).to_be_hidden()

        api.patch("configmaps", "berth", {"data": {"policy.yaml": "quues: {}"}}, "kube-system")
        expect(page.locator(".verdict.bad")).to_contain_text("quues: unknown key")
    assert {each.method for each in proxy.requests} == {"GET"}


def test_missing_rights_are_named_and_leave_a_drain_unchecked(reader, plane, api):
    def allow(*resources):
        rule = {"apiGroups": ["", "apps"], "resources": resources, "verbs": ["list", "watch"]}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": resources[0]}
        subject = {"kind": "ServiceAccount", "name": "viewer", "namespace": "default"}
        api.create({"kind": "ClusterRole", "metadata": {"name": role["name"]}, "rules": [rule]})
        api.create(
            {
                "kind": "ClusterRoleBinding",
                "metadata": {"name": role["name"]},
                "roleRef": role,
                "subjects": [subject],
            }
        )

    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "web"}}
    api.create_all([node("n1"), node("n2"), pod("web", owner=owner, node="n1", cpu="1", phase="Running")])
    kubeconfig = plane.service_account_kubeconfig("viewer")
    allow("nodes", "daemonsets", "configmaps")
    refused = subprocess.run(
        [BERTH, "web", "--listen", "127.0.0.1:0", "--kubeconfig", kubeconfig],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (refused.returncode, refused.stdout) == (2, "") and "403" in refused.stderr

    allow("pods")
    wait_until(lambda: reader.run("nodes", "--kubeconfig", kubeconfig).code == 0)
    with Served("--kubeconfig", kubeconfig) as server:
        reader.url = server.url
        reader.open("/")
        assert reader.check_nodes(reader.json()) and "poddisruptionbudgets" in reader.text("#forbidden")
        reader.open("/simulate", drain="n1")
        assert reader.check_simulation(reader.json())["result"] == "unchecked"
        assert reader.text(".verdict.warn").startswith("Unchecked")
