"""Reads and writes objects, as plain dicts. `namespace` is None for a cluster-scoped object."""

import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from extender.kube.collection import Collection, Page
from extender.kube.connection import Connection, Request
from extender.kube.errors import ApiError, one_line
from extender.model.decoding import Json, decoder, encode
from extender.model.errors import InputError
from extender.model.units import timestamp

Object = dict[str, Any]

LONGEST_EVENT_MESSAGE = 1024
_decode_object = decoder(Object)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        parts += [_segment(part) for part in (name, subresource) if part is not None]
        return "/".join(parts)

    def describe(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """Names the resource as an RBAC rule does, then the object."""
        text = f"{self.plural}.{self.group}" if self.group else self.plural
        text += f"/{subresource}" if subresource else ""
        text += f" {name!r}" if name else ""
        return f"{text} in namespace {namespace!r}" if namespace else text


NODES = Resource("", "v1", "nodes", "Node")
PODS = Resource("", "v1", "pods", "Pod")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
EVENTS = Resource("", "v1", "events", "Event")
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")


async def get(connection: Connection, resource: Resource, namespace: str | None, name: str) -> Object:
    """Raises ApiError with status 404 if there is no such object."""
    action = f"get {resource.describe(namespace, name)}"
    return await send(connection, Request(action, "GET", resource.path(namespace, name)))


async def find(connection: Connection, resource: Resource, namespace: str | None, name: str) -> Object | None:
    try:
        return await get(connection, resource, namespace, name)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def list_objects(
    connection: Connection, resource: Resource, namespace: str | None, *, label_selector: str | None = None
) -> list[Object]:
    """One consistent read of a small collection. A Watch is the way to read a large one."""
    collection = Collection(resource.describe(namespace), resource.path(namespace), None, label_selector)
    items: list[memoryview] = []
    page: Page | None = collection.page(connection)
    while page:
        items += [item async for batch in page.batches() for item in batch]
        page = collection.page(connection, page.continue_token) if page.continue_token else None
    return [_decode(connection, f"list {collection.name}", item) for item in items]


async def create(
    connection: Connection,
    resource: Resource,
    namespace: str | None,
    body: Mapping[str, Any],
    *,
    dry_run: bool = False,
) -> Object:
    action = f"create {resource.describe(namespace, body.get('metadata', {}).get('name'))}"
    query = {"dryRun": "All"} if dry_run else {}
    idempotent = dry_run or "generateName" not in body.get("metadata", {})
    request = Request(
        action, "POST", resource.path(namespace), query, _typed(resource, body), idempotent=idempotent
    )
    return await send(connection, request)


async def replace(
    connection: Connection,
    resource: Resource,
    namespace: str | None,
    name: str,
    body: Mapping[str, Any],
    *,
    subresource: str | None = None,
) -> Object:
    """Raises ApiError with status 409 if the body's resourceVersion is no longer the current one."""
    place = (namespace, name, subresource)
    action = f"update {resource.describe(*place)}"
    return await send(connection, Request(action, "PUT", resource.path(*place), body=_typed(resource, body)))


async def merge_patch(
    connection: Connection,
    resource: Resource,
    namespace: str | None,
    name: str,
    patch: Mapping[str, Any],
    *,
    subresource: str | None = None,
) -> Object:
    place = (namespace, name, subresource)
    action, merge = f"patch {resource.describe(*place)}", "application/merge-patch+json"
    return await send(connection, Request(action, "PATCH", resource.path(*place), {}, dict(patch), merge))


async def apply(
    connection: Connection,
    resource: Resource,
    namespace: str | None,
    name: str,
    body: Mapping[str, Any],
    *,
    manager: str,
) -> Object:
    """Server-side apply. As a controller should, it takes over fields that other managers own."""
    request = Request(
        f"patch {resource.describe(namespace, name)}",
        "PATCH",
        resource.path(namespace, name),
        {"fieldManager": manager, "force": "true"},
        _as_yaml(_typed(resource, body) | {"metadata": {**body.get("metadata", {}), "name": name}}),
        # Given the bare media type, the client would encode the body again.
        "application/apply-patch+yaml; charset=utf-8",
    )
    return await send(connection, request)


async def delete(
    connection: Connection,
    resource: Resource,
    namespace: str | None,
    name: str,
    *,
    uid: str | None = None,
    grace_seconds: int | None = None,
) -> bool:
    """Returns False if the object was already gone, or its name now belongs to another `uid`."""
    options: Object = {"propagationPolicy": "Background"}
    if uid is not None:
        options["preconditions"] = {"uid": uid}
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    action = f"delete {resource.describe(namespace, name)}"
    path = resource.path(namespace, name)
    try:
        await connection.fetch(Request(action, "DELETE", path, body=options, idempotent=uid is not None))
    except ApiError as error:
        if error.status == 404 or (error.status == 409 and uid is not None):
            return False
        raise
    return True


async def evict(connection: Connection, namespace: str, name: str, uid: str) -> None:
    """Raises ApiError with `is_budget` if a budget forbids it, and status 409 if the name has another UID."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path = PODS.path(namespace, name, "eviction")
    try:
        await connection.fetch(Request(f"evict pod {namespace}/{name}", "POST", path, body=eviction))
    except ApiError as error:
        # A repeat is refused if the attempt whose answer was lost has removed the pod.
        repeat_refused = error.may_have_applied and error.status in (404, 409, 429)
        if not repeat_refused:
            raise
        left = (await find(connection, PODS, namespace, name) or {}).get("metadata", {})
        if left.get("uid") == uid and "deletionTimestamp" not in left:
            raise


async def record_event(
    connection: Connection,
    resource: Resource,
    about: Mapping[str, Any],
    reason: str,
    message: str,
    *,
    warning: bool = False,
) -> bool:
    """Adds a line to `kubectl describe` for `about`. Failures are logged. Returns False after an outage."""
    metadata = about["metadata"]
    now = timestamp()
    event = {
        "metadata": {"name": f"{metadata['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": _typed(resource, {key: metadata.get(key) for key in ("namespace", "name", "uid")}),
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": one_line(message, LONGEST_EVENT_MESSAGE),
        "source": {"component": "berth"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await create(connection, EVENTS, metadata.get("namespace") or "default", event)
    except ApiError as error:
        if error.reason != "AlreadyExists":  # An attempt whose answer was lost has recorded it.
            log.warning("%s", error)
        return 400 <= error.status < 500 and error.status != 429
    return True


def _segment(name: str) -> str:
    # The API server unquotes a path before it splits it, so quoting can't make these safe.
    if name in ("", ".", "..") or "/" in name:
        raise InputError(f"{name!r} is not a valid Kubernetes name")
    return quote(name, safe="", errors="replace")


def _typed(resource: Resource, body: Mapping[str, Any]) -> Object:
    return {"apiVersion": resource.api_version, "kind": resource.kind, **body}


def _as_yaml(body: Object) -> bytes:
    """Writes JSON that is also YAML, which allows no bare control characters or escaped surrogates."""
    text = encode(body).decode()
    return re.sub("[\x7f-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text).encode()


async def send(connection: Connection, request: Request) -> Object:
    return _decode(connection, request.action, await connection.fetch(request))


def _decode(connection: Connection, action: str, reply: Json) -> Object:
    try:
        return _decode_object(reply)
    except InputError:
        raise ApiError(f"cannot {action}: {connection.server} did not answer with a JSON object") from None
