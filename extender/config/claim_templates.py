"""The claims that a StatefulSet makes for each of its replicas."""

from msgspec.structs import replace

from extender.model.claims import PodClaim
from extender.model.decoding import decoder, encode
from extender.model.errors import InputError
from extender.model.pod import Pod
from extender.model.shapes import ClaimTemplate

_read_templates = decoder(tuple[ClaimTemplate, ...])


def with_claim_templates(pod: Pod, given: object, first_replica: str, place: str) -> Pod:
    try:
        templates = _read_templates(encode(given))
    except (InputError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{place}: spec.volumeClaimTemplates: {error}") from None
    own = tuple(
        PodClaim(
            f"{each.metadata.name}-{first_replica}", each.claim_spec, volume=each.metadata.name or "unnamed"
        )
        for each in templates
    )
    return replace(pod, volumes=replace(pod.volumes, claims=own + pod.volumes.claims))
