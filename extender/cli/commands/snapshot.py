"""`berth snapshot`"""

from extender.cli.inputs import options


def snapshot(kubeconfig: options.Kubeconfig = None, context: options.Context = None) -> None:
    """Write all that the commands need as JSON, for --snapshot. It holds no environment or arguments."""
    import sys

    from extender.cli.inputs.source import Source, warn_of_version
    from extender.cli.progress import showing_progress
    from extender.config.saving import Header, snapshot_text
    from extender.kube.connection import Connection
    from extender.kube.saving import list_everything
    from extender.kube.version import read_minor_version
    from extender.model.kinds import Kind
    from extender.model.units import timestamp

    objects: dict[Kind, list[bytes]] = {}

    async def read(connection: Connection) -> Header:
        await list_everything(connection, objects)
        version = await read_minor_version(connection)
        return Header(minor_version=version, taken=timestamp())

    def so_far() -> str:
        return f"{len(objects.get(Kind.NODE, ())):,} nodes, {len(objects.get(Kind.POD, ())):,} pods"

    with showing_progress(so_far):
        header = Source(kubeconfig, context).ask(read)
    warn_of_version(header.minor_version)
    # Nothing is written before every list has ended, so a failure never leaves half a cluster.
    sys.stdout.buffer.writelines(
        snapshot_text(header, {kind: objects[kind] for kind in Kind if kind in objects})
    )
    sys.stdout.buffer.flush()
