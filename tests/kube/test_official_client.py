import subprocess
import sys

_UNUSED = {
    "kubernetes.config",
    "kubernetes.aio.dynamic",
    "urllib3",
    "oauthlib",
    "requests",
    "numpy",
    "jinja2",
}


def test_the_synchronous_client_is_not_imported_but_still_can_be():
    script = (
        "import sys, extender.sidecar.sidecar\n"
        f"print(sorted({_UNUSED} & set(sys.modules)))\n"
        "from kubernetes.client import ApiClient"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"
