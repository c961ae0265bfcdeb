import pytest

from extender.kube import api as kube
from extender.kube import retries
from extender.kube.api import LEASES, NODES, PODS
from extender.kube.connection import ApiError, Request, connect
from extender.kube.feed import resource_of
from extender.model.errors import InputError
from extender.model.kinds import Kind
from tests.harness.objects import daemon_set, node, pod


@pytest.fixture
async def connection(plane):
    async with await connect(plane.kubeconfig, None) as opened:
        yield opened


async def test_replace_refuses_a_stale_version(connection):
    first = await kube.create(connection, LEASES, "default", {"metadata": {"name": "lock"}})
    await kube.replace(connection, LEASES, "default", "lock", first | {"spec": {"holderIdentity": "a"}})
    with pytest.raises(ApiError) as refused:
        await kube.replace(connection, LEASES, "default", "lock", first | {"spec": {"holderIdentity": "b"}})
    assert (refused.value.status, refused.value.reason) == (409, "Conflict")
    assert (await kube.get(connection, LEASES, "default", "lock"))["spec"] == {"holderIdentity": "a"}


async def test_the_scheduler_may_patch_a_pods_status_and_is_told_what_it_may_not_do(plane, api):
    api.create(pod("waiting"))
    patch = {"metadata": {"annotations": {"woken": "é"}}}
    async with await connect(plane.scheduler_kubeconfig, None) as scheduler:
        await kube.merge_patch(scheduler, PODS, "default", "waiting", patch, subresource="status")
        with pytest.raises(
            ApiError, match=r"^cannot create daemonsets.apps 'agent' in namespace 'default': .*403"
        ):
            await kube.create(scheduler, resource_of(Kind.DAEMON_SET), "default", daemon_set("agent"))
    assert api.get("pods", "waiting")["metadata"]["annotations"] == {"woken": "é"}


async def test_apply_creates_and_takes_over_fields(connection, api):
    labelled = {"metadata": {"labels": {"a": "1"}, "annotations": {"note": "\N{ROCKET}é\x85\x7f\n"}}}
    await kube.apply(connection, NODES, None, "n1", labelled, manager="berth")
    api.patch("nodes", "n1", {"metadata": {"labels": {"a": "2", "b": "2"}}})
    applied = await kube.apply(connection, NODES, None, "n1", labelled, manager="berth")
    assert applied["metadata"]["labels"] == {"a": "1", "b": "2"}
    assert applied["metadata"]["annotations"] == {"note": "\N{ROCKET}é\x85\x7f\n"}


async def test_delete_spares_a_namesake(connection, api):
    uid = api.create(pod("db-0", node="n1"))["metadata"]["uid"]
    assert not await kube.delete(connection, PODS, "default", "db-0", uid="an-earlier-pod")
    assert await kube.delete(connection, PODS, "default", "db-0", uid=uid)
    assert api.get("pods", "db-0")["metadata"]["deletionTimestamp"]
    assert await kube.delete(connection, PODS, "default", "db-0", grace_seconds=0)
    assert not await kube.delete(connection, PODS, "default", "db-0")


async def test_list_objects_reads_every_page(connection, api):
    api.create_all([node(f"n{i}", labels={"odd": str(i == 0)}) for i in range(103)])
    assert len(await kube.list_objects(connection, NODES, None, label_selector="odd=False")) == 102


async def test_an_event_is_attached_to_its_object_and_a_failure_is_only_logged(
    plane, connection, api, caplog
):
    about = api.create(node("n" * 253))
    await kube.record_event(connection, NODES, about, "Tested", "x" * 5000, warning=True)
    [event] = api.list("events", fields=f"involvedObject.uid={about['metadata']['uid']}")
    assert (event["type"], event["reason"], event["involvedObject"]["kind"]) == ("Warning", "Tested", "Node")
    async with await connect(plane.kubeconfig_for("nobody"), None) as nobody:
        await kube.record_event(nobody, NODES, about, "Tested", "refused")
    assert "cannot create events" in caplog.text


async def test_a_name_stays_a_name(connection, api):
    api.create(pod("web"))
    for name in ("web?dryRun=All", "web#x", "web\nforged", "wéb "):
        with pytest.raises(ApiError) as missing:
            await kube.get(connection, PODS, "default", name)
        assert missing.value.status == 404
        assert "\n" not in str(missing.value)
    for name in ("", "..", "web/status"):
        with pytest.raises(InputError, match="not a valid Kubernetes name"):
            await kube.delete(connection, PODS, "default", name)
    assert api.get("pods", "web")


async def test_a_request_has_a_deadline(connection):
    endless = Request("watch pods", "GET", PODS.path(), {"watch": "true"})
    with pytest.raises(ApiError, match=r"^cannot watch pods: .* did not answer in time$") as late:
        await connection.fetch(endless, deadline=0.1)
    assert late.value.status == 0


@pytest.mark.parametrize(
    ("status", "says"), [(502, r"Bad Gateway \(HTTP 502\)"), (200, "with a JSON object")]
)
async def test_a_page_that_is_not_from_kubernetes_is_not_repeated(proxy, monkeypatch, status, says):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    proxy.fail(status, body=b"<html>Authorization: Bearer hunter2</html>")
    async with await connect(proxy.kubeconfig, None) as connection:
        with pytest.raises(ApiError, match=f"{says}$") as failure:
            await kube.get(connection, NODES, None, "n1")
    assert "hunter2" not in str(failure.value)


async def test_users_text_in_an_event_stays_text(connection, api):
    about = api.create(pod("web"))
    text = "gang \x1b[2J\x9b1m é\r\nNormal\tScheduled\x00\N{RIGHT-TO-LEFT OVERRIDE}\u2028\ud800 " + "x" * 5000
    await kube.record_event(connection, PODS, about, "Tested", text)
    [event] = api.list("events", fields="reason=Tested")
    assert event["message"].startswith("gang [2J 1m é Normal Scheduled xxx")
    assert (event["message"][-4:], len(event["message"]) <= 1024) == ("x...", True)
