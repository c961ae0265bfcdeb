"""Which versions of Kubernetes Berth knows."""

# Berth models what 1.38's first alpha announced, but has not been checked against its release.
NEWEST_MINOR_VERSION = 37


def newer_version_warning(minor_version: int | None) -> str | None:
    if minor_version is None or minor_version <= NEWEST_MINOR_VERSION:
        return None
    return (
        f"Kubernetes 1.{minor_version} is newer than Berth knows (1.{NEWEST_MINOR_VERSION}), "
        "so its answers may be wrong; upgrade Berth"
    )
