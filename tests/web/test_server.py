"""What `berth web` refuses, and what becomes of its processes."""

import os
import re
import shutil
from pathlib import Path

import httpx
import pytest
import yaml

from extender.model.errors import InputError
from extender.web.app import MAX_RELEASE_BYTES
from extender.web.guard import check_address
from extender.web.what_if import FORMS, arguments_of
from tests.cli.commands import EXAMPLES
from tests.harness import wait_until
from tests.harness.devices import DRIVER, gpu_node
from tests.harness.objects import deployment, node
from tests.scheduling.devices.test_device_cases import BASE, holder
from tests.web.served import Served, snapshot_of


@pytest.fixture(scope="module")
def server():
    with Served("--snapshot", EXAMPLES / "pools.yaml", "--host", "Berth.test") as running:
        yield running


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False, follow_redirects=True) as opened:
        yield opened


def question_in(reply):
    return "/questions/" + re.search(r'data-question="(.*?)"', reply.text)[1]


def answered(client, reply):
    question = question_in(reply)
    return wait_until(lambda: "data-running" not in (text := client.get(question).text) and text)


@pytest.mark.parametrize("address", ["0.0.0.0:80", ":80", "[::]:80", "192.0.2.1:80", "localhost.test:80"])
def test_an_address_that_is_not_loopback_needs_the_flag(address):
    with pytest.raises(InputError, match=r"not loopback.*--allow-remote"):
        check_address(address, allow_remote=False)
    check_address(address, allow_remote=True)


def test_the_command_checks_its_flags_before_it_listens(berth, monkeypatch):
    monkeypatch.setattr("extender.runtime.server.listen", pytest.fail)
    assert "--allow-remote" in berth.error("web", "--demo", "--listen", ":0")
    assert "--prices" in berth.error("web", "--demo", "--prices", "-")
    assert "--demo can't be used with" in berth.error("report", "--demo", "--context", "other")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),  # A forwarded port has another number.
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "berth.test", "Origin": "https://berth.test"}, 200),
        ({"Host": "other.test"}, 421),
        ({"Host": "localhost.other.test:80"}, 421),
        ({"Host": "localhost:80@other.test"}, 421),
        ({"Host": ""}, 421),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_only_its_own_names_and_origin_are_answered(client, headers, status):
    for reply in (client.get("/status", headers=headers), client.get("/static/page.js", headers=headers)):
        assert reply.status_code == status
        policy = reply.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
    if status != 200:
        assert client.post("/simulate", data={"drain": "old-1"}, headers=headers).status_code == status


def test_the_page_for_a_link_from_elsewhere_leads_only_to_this_server(client, server):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    reply = client.get(f"{server.url}//%5Cother.test/?q=a", headers=headers)
    assert reply.status_code == 403 and 'href="/%5Cother.test/?q=a"' in reply.text


def test_a_url_can_give_no_flag_but_those_of_its_form(client):
    extra = {"apply": "on", "filename": "a", "policy": "a", "prices": "a", "server-dry-run": "on"}
    assert [arguments_of(command, extra, []) for command in FORMS] == [[command] for command in FORMS]
    assert "read &#39;--apply&#39;" in answered(client, client.get("/drain?nodes=--apply"))
    assert "read &#39;-f&#39;" in answered(client, client.get("/simulate?drain=-f"))


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("/simulate?drain=old-1&lost=old-2", "lost: Simulate has no such field"),
        ("/simulate?drain=old-1&drain=old-2", "drain: give it once"),
        ("/simulate?drain=old-1&delete-emptydir-data=false", "or leave it out"),
        ("/consolidate?apply=on", "apply: Consolidate has no such field"),
    ],
)
def test_no_part_of_a_question_is_left_out_in_silence(client, url, error):
    reply = client.get(url)
    assert reply.status_code == 400 and error in reply.text and "data-question=" not in reply.text


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("/consolidate?max-moves=many", "--max-moves"),
        ("/simulate?run=1", "give at least one of"),
        ("/drain?run=1", "Missing argument"),
        ("/node?name=old", "no node old"),
        ("/pod?name=%00%ff", "no pod"),
        ("/workload", "has no pods"),
        ("/?page=-1", "page: expected a number"),
    ],
)
def test_a_bad_question_gets_its_cause(client, url, error):
    assert error in answered(client, client.get(url))


def test_a_release_has_a_stated_limit_and_a_lost_one_is_not_left_out(client):
    assert "up to 4 MiB" in client.get("/simulate").text
    manifest = (EXAMPLES / "web.yaml").read_text()
    largest = manifest + "#" * (MAX_RELEASE_BYTES - len(manifest))
    assert "Release Deployment" in answered(client, client.post("/simulate", data={"release": manifest}))
    assert client.post("/simulate", data={"release": largest}, follow_redirects=False).status_code == 303
    for body in ({"data": {"release": largest + "#"}}, {"content": b"a" * 7 * MAX_RELEASE_BYTES}):
        reply = client.post("/simulate", **body)
        assert reply.status_code == 413 and "limit of 4 MiB" in reply.text
    assert client.post("/simulate", content=b"release=%ff").status_code == 400
    reply = client.get("/simulate?drain=old-1&release=forgotten")
    assert reply.status_code == 410 and "Paste it again" in reply.text and "data-question=" not in reply.text


def test_a_live_question_reads_what_its_command_would_of_the_cluster_that_the_page_began_with(api, proxy):
    api.create(node("n1"))
    api.create({"kind": "ServiceAccount", "metadata": {"name": "present"}})
    with (
        Served("--kubeconfig", proxy.kubeconfig) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False, follow_redirects=True) as client,
    ):
        config = yaml.safe_load(proxy.kubeconfig.read_text())
        proxy.kubeconfig.write_text(yaml.safe_dump(config | {"current-context": "another"}))
        for account, verdict in (("present", "Fits"), ("absent", "Stranded")):
            release = yaml.safe_dump(deployment("new", cpu="1", serviceAccountName=account))
            reply = client.post("/simulate", data={"release": release})
            assert f"<p>{verdict}: " in answered(client, reply)
            assert f"--context {config['current-context']}" in reply.text
    assert {each.method for each in proxy.requests} == {"GET"}


def test_devices_are_drawn_by_class_with_their_holders(tmp_path):
    objects = [*BASE, *gpu_node("a", 4), *gpu_node("b", 2), *holder("train", "b")]
    snapshot = snapshot_of(tmp_path, objects)
    with (
        Served("--snapshot", snapshot) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
    ):
        cluster = answered(client, client.get("/", params={"resource": f"class {DRIVER}", "q": "train"}))
        assert re.findall(r'data-node="(\w+)"', cluster) == ["b"] and "1 of 2 requested" in cluster
        assert re.search(
            rf'class="marked"[^>]*width="50%"[^>]*><title>{DRIVER}/b/gpu-0: default/train<', cluster
        )
        assert f"<td>{DRIVER}/b/gpu-0</td><td>default/train</td>" in answered(
            client, client.get("/node?name=b")
        )


def test_a_question_whose_process_dies_says_so_and_none_outlives_a_server_that_is_killed(tmp_path):
    prices = shutil.copy(EXAMPLES / "prices.yaml", tmp_path)
    with (
        Served("--snapshot", EXAMPLES / "roomy.yaml", "--prices", prices) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
    ):
        # A plan reads its prices anew, and so now waits for ever.
        Path(prices).unlink()
        os.mkfifo(prices)
        reply = client.get("/consolidate?run=1")
        (worker,) = wait_until(server.questions)
        worker.kill()
        assert "ended without an answer" in answered(client, reply)

        client.get("/consolidate?run=1")
        (worker,) = wait_until(server.questions)
        server.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == "zombie", what="the process to end")
