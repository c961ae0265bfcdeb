"""Asks the API server what the current credentials may do."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from extender.kube import api
from extender.kube.connection import Connection

_REVIEWS = api.Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview")


class Right(NamedTuple):
    verb: str
    resource: api.Resource
    subresource: str | None = None
    namespace: str | None = None  # None stands for all of them.
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.verb} {self.resource.describe(self.namespace, self.name, self.subresource)}"


async def missing_rights(connection: Connection, rights: Sequence[Right]) -> list[Right]:
    """The rights that are not held."""

    async def is_held(right: Right) -> bool:
        attributes = {
            "verb": right.verb,
            "group": right.resource.group,
            "resource": right.resource.plural,
            "subresource": right.subresource or "",
            "namespace": right.namespace or "",
            "name": right.name or "",
        }
        review = await api.create(connection, _REVIEWS, None, {"spec": {"resourceAttributes": attributes}})
        return bool(review.get("status", {}).get("allowed"))

    held = await asyncio.gather(*map(is_held, rights))
    return [right for right, allowed in zip(rights, held, strict=True) if not allowed]
