"""The official asyncio client, without the synchronous one, which would take 9 MB and is never used."""

import sys
from importlib.util import find_spec, module_from_spec

# The package's own file only imports the synchronous client's parts, so it is registered without being run.
if "kubernetes" not in sys.modules and (_spec := find_spec("kubernetes")):
    sys.modules["kubernetes"] = module_from_spec(_spec)

from kubernetes.aio.client import ApiClient, Configuration

__all__ = ["ApiClient", "Configuration"]
