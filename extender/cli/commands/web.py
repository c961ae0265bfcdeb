"""`berth web`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli.inputs import options
from extender.model.errors import InputError


def web(
    source: options.ClusterSource,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = "127.0.0.1:8890",
    allow_remote: Annotated[
        bool, Option("--allow-remote", help="Let --listen be other than loopback. The page has no login.")
    ] = False,
    host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer to this host name too. Repeatable.")
    ] = None,
    prices: Annotated[
        Path | None, Option(metavar="FILE", help="Prices by instance type, for what consolidating saves.")
    ] = None,
    demo: options.Demo = False,
) -> None:
    """Serve a page that shows the cluster, what waits, and what a change would do.

    Changes nothing.
    """
    import asyncio
    from contextlib import ExitStack
    from functools import partial
    from importlib import import_module

    from extender.cli.inputs.held import command_runner, flags_of, follow_held, load_held
    from extender.cli.inputs.sample import sample_files
    from extender.cli.main import app
    from extender.config.files import read_file
    from extender.config.prices import read_prices
    from extender.runtime import server
    from extender.web.app import Site
    from extender.web.guard import Guard, check_address
    from extender.web.held import HeldCluster

    check_address(listen, allow_remote=allow_remote)
    if prices and prices.is_file():
        read_prices(read_file(prices), str(prices))
    elif prices:
        raise InputError(f"--prices {prices}: not a file (it is read again for each plan)")
    # Each question's process would otherwise import these anew.
    for view in ("html", "emptying", "room"):
        import_module(f"extender.cli.views.{view}")

    async def serve(held: HeldCluster) -> None:
        site = Site(
            held, command_runner(app, source, held), flags_of(source), str(prices) if prices else None
        )
        guarded = Guard(site.app(), [name, *(host or ())])
        shown = "localhost" if name in ("", "0.0.0.0", "::") else f"[{name}]" if ":" in name else name
        print(f"Open http://{shown}:{listener.getsockname()[1]}/ in a browser. Ctrl-C stops it.", flush=True)
        await server.serve_http(guarded, listener)

    with ExitStack() as stack:
        name, listener = server.split_address(listen)[0], stack.enter_context(server.listen(listen))
        if demo:
            source, sample_prices = stack.enter_context(sample_files(source))
            prices = prices or sample_prices
        if source.snapshot:
            asyncio.run(server.until_signalled(serve(load_held(source))))
        else:
            from extender.kube.auth.kubeconfig import read_profile

            # After `kubectl config use-context`, questions and their commands must still mean this cluster.
            source.context = read_profile(source.kubeconfig, source.context).context
            follow = partial(follow_held, source, serve)
            source.ask(lambda connection: server.until_signalled(follow(connection)))
