"""Each test asks the real API server who it takes the caller for."""

import asyncio
import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from kubernetes.aio.client import ApiClient

from extender.kube import api as kube
from extender.kube.auth import kubeconfig
from extender.kube.connection import ApiError, connect
from extender.kube.watch import Watch
from tests.harness import eventually, free_port
from tests.harness.certificates import Authority
from tests.harness.objects import pod
from tests.harness.plane import SCHEDULER
from tests.kube.recorder import Recorder

REVIEWS = kube.Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview")


@pytest.fixture(autouse=True)
def _no_pause_between_reloads(monkeypatch):
    monkeypatch.setattr("extender.kube.connection.RELOAD_PAUSE_SECONDS", 0)


async def who(connection):
    return (await kube.create(connection, REVIEWS, None, {}))["status"]["userInfo"]["username"]


async def who_is(path):
    async with await connect(path, None) as connection:
        return await who(connection)


def replace(path, content):
    draft = path.with_suffix(".new")
    draft.write_bytes(content if isinstance(content, bytes) else content.encode())
    draft.replace(path)
    return path


def with_cluster(plane, **fields):
    data = plane.kubeconfig_data({"token": plane.tokens["admin"]})
    data["clusters"][0]["cluster"] |= fields
    return plane.write("kubeconfig", yaml.safe_dump(data))


class Plugin:
    """An exec plugin that prints what it was last given, and keeps the request of each run."""

    def __init__(self, plane, folder, **status):
        self.output, self._runs = folder / "output", folder / "runs"
        self.gives(**status)
        script = f'echo "$KUBERNETES_EXEC_INFO" >> {self._runs}; cat {self.output}'
        entry = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
        self.kubeconfig = plane.write_kubeconfig({"exec": entry | {"provideClusterInfo": True}})

    def gives(self, **status):
        self.output.write_text(json.dumps({"kind": "ExecCredential", "status": status}))

    def runs(self):
        return [json.loads(line) for line in self._runs.read_text().splitlines()]


async def test_a_pods_rotated_token_is_picked_up(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    replace(tmp_path / "ca.crt", plane.authority.certificate)
    replace(tmp_path / "token", plane.service_account_token("first") + "\n")
    async with await connect(None, None) as connection:
        assert await who(connection) == "system:serviceaccount:default:first"
        replace(tmp_path / "token", plane.service_account_token("second"))
        assert await who(connection) == "system:serviceaccount:default:second"


async def test_replaced_certificate_files_are_picked_up_once_they_match(plane, tmp_path, caplog):
    files = {"client-certificate": tmp_path / "crt", "client-key": tmp_path / "key"}
    for path, pem in zip(files.values(), plane.authority.issue("first"), strict=True):
        replace(path, pem)
    certificate, key = plane.authority.issue("second")
    user = {name: str(path) for name, path in files.items()}
    async with await connect(plane.write_kubeconfig(user), None) as connection:
        replace(tmp_path / "crt", certificate)
        assert [await who(connection), await who(connection)] == ["first", "first"]
        replace(tmp_path / "key", key)
        assert await who(connection) == "second"
    assert caplog.text.count("keeping the old credentials") == 1


async def test_a_renewed_kubeconfig_is_picked_up_without_breaking_a_watch(plane, api):
    path = plane.kubeconfig_for("first", ["system:masters"])
    async with await connect(path, None) as connection:
        sink = Recorder()
        watch = Watch(connection, kube.PODS, sink)
        running = asyncio.create_task(watch.run())
        await eventually(lambda: watch.synced)
        api.create(pod("before"))
        await sink.holds("before")
        plane.kubeconfig_for("second").replace(path)
        assert await who(connection) == "second"
        api.create(pod("after"))
        await sink.holds("before", "after")
        running.cancel()
        await asyncio.wait([running])
    assert watch.errors == 0


async def test_changing_the_current_context_does_not_move_a_connection(plane):
    data = plane.kubeconfig_data(plane.certificate_user("first"), name="first")
    other = plane.kubeconfig_data(plane.certificate_user("other"), name="other")
    for key in ("clusters", "users", "contexts"):
        data[key] += other[key]
    path = plane.write("kubeconfig", yaml.safe_dump(data))
    async with await connect(path, None) as connection:
        replace(path, yaml.safe_dump(data | {"current-context": "other"}))
        assert await who(connection) == "first"
    assert await who_is(path) == "other"


async def test_an_expired_plugin_token_is_renewed_once_for_all_requests(plane, tmp_path):
    now = datetime.now(UTC)
    plugin = Plugin(plane, tmp_path, token=plane.tokens["admin"], expirationTimestamp=now.isoformat())
    async with await connect(plugin.kubeconfig, None) as connection:
        plugin.gives(
            token=plane.tokens[SCHEDULER], expirationTimestamp=(now + timedelta(hours=1)).isoformat()
        )
        assert await asyncio.gather(*(who(connection) for _ in range(5))) == [SCHEDULER] * 5
        assert await who(connection) == SCHEDULER
    assert [run["spec"]["cluster"]["server"] for run in plugin.runs()] == [plane.url] * 2


async def test_401_runs_the_plugin_again_and_says_if_that_failed(plane, tmp_path):
    plugin = Plugin(plane, tmp_path, token="revoked")
    async with await connect(plugin.kubeconfig, None) as connection:
        plugin.output.unlink()
        with pytest.raises(
            ApiError, match=r"HTTP 401\), and renewing them failed: credential plugin sh exited"
        ):
            await who(connection)
        plugin.gives(token=plane.tokens["admin"])
        assert await who(connection) == "admin"


async def test_a_plugin_may_give_a_certificate(plane, tmp_path):
    certificate, key = (pem.decode() for pem in plane.authority.issue("issued"))
    plugin = Plugin(plane, tmp_path, clientCertificateData=certificate, clientKeyData=key)
    assert await who_is(plugin.kubeconfig) == "issued"


async def test_an_oidc_id_token_is_sent(plane):
    provider = {"name": "oidc", "config": {"id-token": plane.service_account_token("oidc")}}
    assert (
        await who_is(plane.write_kubeconfig({"auth-provider": provider}))
        == "system:serviceaccount:default:oidc"
    )


async def test_impersonation_is_honoured(plane):
    assert await who_is(plane.write_kubeconfig({"token": plane.tokens["admin"], "as": "reader"})) == "reader"


async def test_every_impersonated_group_is_sent_though_the_clients_serializer_keeps_one(plane):
    async with ApiClient() as client:
        repeated = {"Impersonate-Group": ["a", "b"]}
        _, _, headers, _, _ = await client.param_serialize(
            "GET", "/", header_params=repeated, collection_formats={"Impersonate-Group": "multi"}
        )
    assert headers["Impersonate-Group"] == "b"
    user = {"token": plane.tokens["admin"], "as": "reader", "as-groups": ["a", "b"]}
    async with await connect(plane.write_kubeconfig(user), None) as connection:
        review = await kube.create(connection, REVIEWS, None, {})
    assert review["status"]["userInfo"]["groups"] == ["a", "b", "system:authenticated"]


async def test_a_wrong_token_is_named_but_not_shown(plane):
    with pytest.raises(ApiError, match="did not accept the credentials") as refused:
        await who_is(plane.write_kubeconfig({"token": "hunter2"}))
    assert refused.value.status == 401
    assert "hunter2" not in str(refused.value)


async def test_the_servers_certificate_is_checked(plane):
    stranger = {"certificate-authority-data": base64.b64encode(Authority().certificate).decode()}
    for fields in (stranger, {"tls-server-name": "another.example"}):
        with pytest.raises(ApiError, match="its certificate is not trusted"):
            await who_is(with_cluster(plane, **fields))
    unchecked = {"certificate-authority-data": "", "insecure-skip-tls-verify": True}
    assert await who_is(with_cluster(plane, **unchecked)) == "admin"


async def test_loopback_ignores_the_environments_proxy_but_not_the_kubeconfigs(plane, monkeypatch):
    closed = f"http://me:hunter2@127.0.0.1:{free_port()}"
    monkeypatch.setenv("HTTPS_PROXY", closed)
    assert await who_is(plane.kubeconfig) == "admin"
    with pytest.raises(ApiError, match=r"the proxy 127.0.0.1:\d+ is unreachable$"):
        await who_is(with_cluster(plane, **{"proxy-url": closed}))
