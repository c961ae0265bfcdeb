"""When an object of a release runs, by the hooks of Helm and Argo CD."""

from enum import Enum, auto
from typing import Any


class Stage(Enum):
    BEFORE = auto()  # It ends before the workloads are applied.
    WITH = auto()
    AFTER = auto()


_STAGES = {
    **dict.fromkeys(("pre-install", "pre-upgrade", "PreSync"), Stage.BEFORE),
    **dict.fromkeys(("post-install", "post-upgrade", "PostSync"), Stage.AFTER),
    "Sync": Stage.WITH,
}
_NOT_IN_A_RELEASE = {
    *("test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"),
    *("Skip", "SyncFail", "PreDelete", "PostDelete"),
}


def stages_of(manifest: dict[str, Any]) -> tuple[Stage, ...]:
    """It is empty for a hook that neither an install nor an upgrade runs."""
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if not isinstance(annotations, dict):
        return (Stage.WITH,)
    events = [
        event.strip()
        for key in ("helm.sh/hook", "argocd.argoproj.io/hook")
        for event in str(annotations.get(key) or "").split(",")
        if event.strip()
    ]
    stages = {_STAGES.get(event, Stage.WITH) for event in events if event not in _NOT_IN_A_RELEASE}
    # Only a Job or a Pod ends. A hook of another kind keeps its room.
    if not events or (stages and manifest["kind"] not in ("Job", "Pod")):
        return (Stage.WITH,)
    return tuple(each for each in Stage if each in stages)
