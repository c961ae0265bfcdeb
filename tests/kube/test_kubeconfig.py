import os
from pathlib import Path

import pytest
import yaml
from yarl import URL

from extender.kube.auth import kubeconfig
from extender.kube.auth.credentials import load_credentials
from extender.kube.auth.kubeconfig import contexts, read_profile
from extender.kube.auth.proxies import proxy_for
from extender.kube.connection import connect
from extender.model.errors import BerthError

SECRET = "hunter2-hunter2-hunter2"


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)


def config(name="one", user=None, **cluster):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1"} | cluster}],
        "users": [{"name": name, "user": user or {"token": SECRET}}],
    }


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return path


def test_the_flag_beats_the_variable_which_beats_the_home_folder(tmp_path, monkeypatch):
    write(tmp_path / ".kube/config", config("home"))
    assert read_profile(None, None).context == "home"
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "variable", config("variable"))))
    assert read_profile(None, None).context == "variable"
    assert read_profile(write(tmp_path / "a:b", config("flag")), None).context == "flag"


async def test_several_files_merge_and_the_first_to_set_a_thing_wins(tmp_path, monkeypatch):
    files = [
        tmp_path / "missing",
        write(tmp_path / "empty", ""),
        write(tmp_path / "first", config("one", {"token": "first"})),
        write(tmp_path / "again", config("one", {"token": "again"})),
        write(tmp_path / "other/last", config("two", {"tokenFile": "token"})),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert contexts(None) == ["one", "two"]
    assert (read_profile(None, None).namespace, read_profile(None, None).user.token) == ("one", "first")
    write(tmp_path / "other/token", "beside")
    assert (await load_credentials(read_profile(None, "two"))).authorization == "Bearer beside"


def test_with_no_kubeconfig_the_error_says_where_it_looked():
    with pytest.raises(BerthError, match=r"^no kubeconfig at ~/.kube/config, and not running in a pod"):
        read_profile(None, None)


async def test_a_pod_uses_its_service_account_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    write(tmp_path / "token", SECRET)
    write(tmp_path / "namespace", "berth\n")
    profile = read_profile(None, None)
    assert (profile.cluster.server, profile.namespace) == ("https://[::1]:6443", "berth")
    write(tmp_path / "ca.crt", "")
    assert set((await load_credentials(profile)).stamps) == {tmp_path / "token", tmp_path / "ca.crt"}
    with pytest.raises(BerthError, match=r"^missing: No such file"):
        read_profile(Path("missing"), None)


def plugin(*command):
    fields = {"apiVersion": "client.authentication.k8s.io/v1", "env": [{"name": "KEY", "value": SECRET}]}
    return config(user={"exec": {"command": command[0], "args": list(command[1:]), **fields}})


BAD_KUBECONFIGS = {
    "not valid YAML at line 2": f"users:\n  - token: {SECRET}: [",
    "not valid YAML at line 1": f"password: *{SECRET}",
    "at line 2 (indent with spaces, not tabs)": f"users:\n\t- token: {SECRET}",
    "not a kubeconfig: must be a mapping": SECRET,
    "users[0].user.token": config(user={"token": [SECRET]}),
    "no current-context": "",
    "no context named 'gone' (it has 'one')": config() | {"current-context": "gone"},
    "no cluster named 'one' (it has none)": config() | {"clusters": None},
    "no user named 'one'": config() | {"users": []},
    "server is not an http or https URL": config(server=f"https://me:{SECRET}@127.0.0.1:port"),
    "only http and https proxies": config(**{"proxy-url": f"socks5://me:{SECRET}@127.0.0.1"}),
    "absent: No such file": config(user={"tokenFile": "absent"}),
    "characters that HTTP can't carry": config(user={"token": f"{SECRET}\nX: y"}),
    "client-key-data is not base64": config(user={"client-key-data": SECRET}),
    "needs an unencrypted client-key": config(user={"client-certificate-data": "AAAA"}),
    "certificate or key is not valid": config(
        user={"client-certificate-data": "AAAA", "client-key-data": "AAAA"}
    ),
    "authority, client certificate or key": config(**{"certificate-authority-data": "AAAA"}),
    "did not start: No such file": plugin("./absent"),
    "exited with 3: log in with ***": plugin("sh", "-c", 'echo $KEY; echo "log in with $KEY" >&2; exit 3'),
    "did not print an ExecCredential": plugin("sh", "-c", "echo $KEY"),
    "neither a token nor a certificate": plugin("echo", '{"status": {}}'),
    "no longer has the auth-provider 'gcp'": config(user={"auth-provider": {"name": "gcp"}}),
    "auth-provider has no valid id-token": config(
        user={"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}
    ),
}


@pytest.mark.parametrize("says", BAD_KUBECONFIGS)
async def test_a_bad_kubeconfig_is_one_line_without_the_token(tmp_path, says):
    with pytest.raises(BerthError) as failure:
        await connect(write(tmp_path / "config", BAD_KUBECONFIGS[says]), None)
    assert says in str(failure.value)
    assert "\n" not in str(failure.value)
    assert "hunter2" not in str(failure.value)


async def authorization(path):
    return (await load_credentials(read_profile(path, None))).authorization


async def test_token_serves_until_the_token_file_can_be_read(tmp_path):
    path = write(tmp_path / "config", config(user={"token": "inline", "tokenFile": "token"}))
    credentials = await load_credentials(read_profile(path, None))
    assert (credentials.authorization, credentials.outdated()) == ("Bearer inline", False)
    write(tmp_path / "token", "")
    assert await authorization(path) == "Bearer inline"
    write(tmp_path / "token", "\ufefffiled\r\n")
    assert (await authorization(path), credentials.outdated()) == ("Bearer filed", True)


async def test_a_server_without_tls_needs_no_defined_user(tmp_path):
    path = write(tmp_path / "config", config(server="http://127.0.0.1:8001") | {"users": [None]})
    assert await authorization(path) is None


@pytest.fixture
def login(tmp_path, monkeypatch):
    """A plugin on the PATH, which leaves a file when it runs. The kubeconfig's own PATH has its namesake."""
    for folder in ("bin", "other"):
        script = f"""#!/bin/sh\n: > {tmp_path}/ran\necho '{{"status": {{"token": "{folder}"}}}}'"""
        write(tmp_path / folder / "login", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def with_kuberc(policy, allowlist=None, command="login", path="bin"):
        preference = {"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference", "aliases": []}
        preference |= {"credentialPluginPolicy": policy, "credentialPluginAllowlist": allowlist}
        write(tmp_path / ".kube/kuberc", yaml.safe_dump_all([{"apiVersion": "later/v9"}, preference]))
        entry = {"apiVersion": "v1", "command": command, "args": [None]}
        entry["env"] = [{"name": "PATH", "value": str(tmp_path / path)}]
        return authorization(write(tmp_path / "config", config(user={"exec": entry})))

    return with_kuberc


async def test_kuberc_allows_a_plugin_that_resolves_to_the_same_path_as_an_entry(login, tmp_path):
    assert await login("AllowAll") == "Bearer bin"
    assert await login("Allowlist", [{"name": "absent"}, {"name": "login"}]) == "Bearer bin"
    assert await login("Allowlist", [{"command": str(tmp_path / "bin/login")}]) == "Bearer bin"
    assert await login("Allowlist", [{"command": "login"}], command="./bin/login") == "Bearer bin"
    assert await login("Allowlist", [{"command": "login"}], path="other") == "Bearer bin"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["DenyAll"], "login is not allowed by .*kuberc: credentialPluginPolicy is DenyAll"),
        (["Allowlist", [{"name": "absent"}]], "add it to credentialPluginAllowlist"),
        (["Allowlist", [{"name": "login"}], "./other/login"], "add it to credentialPluginAllowlist"),
        (["Allowlist", [{"name": "absent"}], "absent"], "it is not installed"),
        (["Allowlist", []], "must have entries"),
        (["Allowlist", [{"name": "login", "command": "other"}]], "each with one command"),
        (["", [{"name": "login"}]], "needs credentialPluginPolicy: Allowlist"),
        (["denyall"], "must be AllowAll, DenyAll or Allowlist, not 'denyall'"),
    ],
)
async def test_a_plugin_that_kuberc_forbids_never_runs(login, tmp_path, arguments, says):
    with pytest.raises(BerthError, match=says):
        await login(*arguments)
    assert not (tmp_path / "ran").exists()


async def test_kuberc_is_found_as_kubectl_finds_it(login, tmp_path, monkeypatch, caplog):
    assert await login(["not text"]) == "Bearer bin"
    assert "goes on without this kuberc" in caplog.text
    monkeypatch.setenv("KUBERC", "off")
    assert await login("DenyAll") == "Bearer bin"
    monkeypatch.setenv("KUBERC", str(tmp_path / "absent"))
    with pytest.raises(BerthError, match="absent: No such file"):
        await login("AllowAll")
    monkeypatch.setenv("KUBECTL_KUBERC", "false")
    assert await login("DenyAll") == "Bearer bin"


async def test_a_plugin_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("extender.kube.auth.plugin.DEADLINE_SECONDS", 0.1)
    with pytest.raises(BerthError, match=r"^credential plugin sleep did not finish in 0.1 s$"):
        await connect(write(tmp_path / "config", plugin("sleep", "600")), None)


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.example.com", "", False),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
        ("api.example.com", "a, *", True),
        ("192.0.2.7", "a/b,192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.128/25,2001:db8::/32", False),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7", "192.0.2.7:6443", False),
        ("192.0.2.7", "2.7", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "2001:db8:0::1", True),
        ("[2001:db8::1]", "[2001:db8::1]:443", True),
        ("API.example.com", "Example.com", True),
        ("example.com", "example.com:443", True),
        ("example.com", ".example.com,*.example.com", False),
        ("api.example.com", "*.example.com", True),
        ("an-example.com", "example.com,,", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, no_proxy, direct):
    environment = {"https_proxy": "proxy.example:3128", "HTTP_PROXY": "unused", "NO_PROXY": no_proxy}
    assert proxy_for(URL(f"https://{server}"), environment) == (
        None if direct else "http://proxy.example:3128"
    )
