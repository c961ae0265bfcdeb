"""The official asyncio client, without the package's other parts, which would take over 10 MB."""

import sys
from importlib.util import find_spec, module_from_spec

# These packages' own files only import all their parts, so they are registered without being run.
if "kubernetes" not in sys.modules and (_spec := find_spec("kubernetes")):
    sys.modules["kubernetes"] = _package = module_from_spec(_spec)
    if _spec := find_spec("kubernetes.aio"):
        sys.modules["kubernetes.aio"] = vars(_package)["aio"] = module_from_spec(_spec)

from kubernetes.aio.client import ApiClient, Configuration

__all__ = ["ApiClient", "Configuration"]
