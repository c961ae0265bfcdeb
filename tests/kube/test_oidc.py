"""The OIDC auth-provider, against a small provider on loopback."""

import asyncio
import base64
import json
import ssl
import time

import pytest
import yaml
from aiohttp import web

from extender.kube.auth.credentials import load_credentials
from extender.kube.auth.kubeconfig import read_document, read_profile
from extender.kube.connection import Request, connect
from extender.model.errors import BerthError
from tests.harness.certificates import Authority


def jwt(seconds):
    # The subject puts both - and _ into the base64url.
    claims = json.dumps({"sub": "???>>>", "exp": int(time.time()) + seconds})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


class Provider:
    """Its certificate comes from an intermediate authority. It also stands in for an API server."""

    def __init__(self, folder):
        self.folder, self.authority = folder, Authority(Authority())
        self.requests, self.grants = [], []
        self.tokens = {"id_token": jwt(3600), "refresh_token": "second"}
        self.wants_form, self.endpoint, self.url = False, None, None
        (folder / "idp.crt").write_bytes(self.authority.certificate)

    async def answer(self, request):
        self.requests.append(request.path)
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": self.endpoint or f"{self.url}/token"})
        if request.path == "/whoami":
            return web.Response(text=request.headers.get("Authorization", "nobody"))
        if request.path == "/moved":
            raise web.HTTPTemporaryRedirect("/token")
        form = dict(await request.post())
        if form["refresh_token"] != "hunter2" or (self.wants_form and "client_id" not in form):
            return web.json_response({"error": "invalid_grant", "error_description": str(form)}, status=400)
        self.grants.append((request.headers.get("Authorization"), form))
        return web.json_response(self.tokens)

    def kubeconfig(self, **changes):
        settings = {"idp-issuer-url": f"{self.url}/", "client-id": "berth", "client-secret": "a b"}
        settings |= {"id-token": jwt(-60), "refresh-token": "hunter2"}
        settings |= {"idp-certificate-authority": str(self.folder / "idp.crt")}
        settings |= {key.replace("_", "-"): value for key, value in changes.items()}
        cluster = {"server": self.url, "certificate-authority": "idp.crt"}
        data = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "me", "namespace": "yes"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [
                {"name": "other", "user": {"token": "1e3"}},
                {"name": "me", "user": {"auth-provider": {"name": "oidc", "config": settings}}},
            ],
        }
        path = self.folder / "config"
        path.write_text(yaml.safe_dump(data, default_style='"'))
        path.chmod(0o600)
        return path


@pytest.fixture
async def provider(tmp_path):
    provider = Provider(tmp_path)
    (tmp_path / "tls.pem").write_bytes(b"".join(provider.authority.issue("provider")))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "tls.pem")
    runner = web.ServerRunner(web.Server(provider.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    provider.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    yield provider
    await runner.cleanup()


async def token_sent(path):
    async with await connect(path, None) as connection:
        return (await connection.fetch(Request("ask", "GET", "/whoami"))).decode().removeprefix("Bearer ")


def settings_in(document):
    return document["users"][1]["user"]["auth-provider"]["config"]


async def test_a_valid_token_is_sent_to_a_server_that_an_intermediate_authority_vouches_for(provider):
    token = jwt(3600)
    assert {"-", "_"} <= set(token)
    assert await token_sent(provider.kubeconfig(id_token=token)) == token
    assert provider.requests == ["/whoami"]


@pytest.mark.parametrize("authority", [None, "stranger"])
async def test_nothing_is_sent_to_a_provider_that_nothing_vouches_for(provider, authority):
    data = authority and base64.b64encode(Authority().certificate).decode()
    path = provider.kubeconfig(idp_certificate_authority=None, idp_certificate_authority_data=data)
    with pytest.raises(BerthError, match=r"^cannot refresh the OIDC id-token: .* certificate is not trusted"):
        await token_sent(path)
    assert provider.requests == []


async def test_a_refresh_changes_only_the_tokens_and_is_made_once(provider):
    path = provider.kubeconfig()
    expected = read_document(path)
    settings_in(expected).update({"id-token": provider.tokens["id_token"], "refresh-token": "second"})
    assert await asyncio.gather(*(token_sent(path) for _ in range(3))) == [provider.tokens["id_token"]] * 3
    basic = "Basic " + base64.b64encode(b"berth:a+b").decode()
    assert provider.grants == [(basic, {"grant_type": "refresh_token", "refresh_token": "hunter2"})]
    assert (read_document(path), path.stat().st_mode & 0o777) == (expected, 0o600)


async def test_a_client_without_a_secret_keeps_a_refresh_token_that_is_not_replaced(provider):
    provider.wants_form = True
    del provider.tokens["refresh_token"]
    path = provider.kubeconfig(client_secret=None)
    assert await token_sent(path) == provider.tokens["id_token"]
    form = {"grant_type": "refresh_token", "refresh_token": "hunter2", "client_id": "berth"}
    assert provider.grants == [(None, form)]
    assert settings_in(read_document(path))["refresh-token"] == "hunter2"


async def test_a_token_is_renewed_just_before_it_expires(provider):
    credentials = await load_credentials(read_profile(provider.kubeconfig(id_token=jwt(100)), None))
    assert 0 < credentials.renew_at - time.time() <= 90


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("revoked", r"the provider refused \(HTTP 400, invalid_grant\): log in again"),
        ("no id_token", "gave no id_token"),
        ("redirect", r"the provider refused \(HTTP 307\)"),
        ("not https", "address is not an https URL"),
    ],
)
async def test_a_failed_refresh_shows_no_secret_and_leaves_the_file_alone(provider, fault, says):
    path = provider.kubeconfig(refresh_token="hunter2-old" if fault == "revoked" else "hunter2")
    endpoints = {"redirect": f"{provider.url}/moved", "not https": provider.url.replace("https", "ftp")}
    provider.tokens, provider.endpoint, before = {}, endpoints.get(fault), path.read_bytes()
    with pytest.raises(BerthError, match=says) as failure:
        await token_sent(path)
    assert "hunter2" not in str(failure.value)
    assert path.read_bytes() == before
