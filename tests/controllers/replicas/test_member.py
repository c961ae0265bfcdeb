import asyncio
import math

from extender.controllers.replicas.member import Member
from tests.harness import eventually


async def test_member_whose_watches_come_back_late_recovers(proxy):
    member = Member(proxy.kubeconfig, "test", 0.4, lambda key: None, lambda: None)
    running = asyncio.create_task(member.run())
    try:
        await eventually(member.is_up)
        proxy.fail(500, math.inf, when=lambda seen: seen.path.endswith("/namespaces/default"))
        await eventually(lambda: member.outage)
        assert member.link.has_namespace("default")  # As it was last seen.

        proxy.heal()
        proxy.fail(500, 3, when=lambda seen: seen.watch and seen.resource == "deployments")
        del proxy.requests[:]
        await eventually(member.is_up)
        # It counts as up only once every watch has been renewed, the one that kept failing included.
        renewed = [seen.resource for seen in proxy.requests if seen.watch]
        assert "nodes" in renewed and renewed.count("deployments") >= 4
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_a_refused_member_joins_once_it_is_allowed(proxy, monkeypatch):
    monkeypatch.setattr("extender.controllers.replicas.member.RECONNECT_SECONDS", 0.3)
    proxy.fail(403, math.inf, when=lambda seen: seen.resource == "deployments")
    member = Member(proxy.kubeconfig, "test", 0.04, lambda key: None, lambda: None)
    running = asyncio.create_task(member.run())
    try:
        # Probes go on meanwhile, and must leave each closed connection alone.
        await eventually(lambda: sum(seen.resource == "deployments" for seen in proxy.requests) >= 3)
        assert member.outage and not member.is_up() and not running.done()
        proxy.heal()
        await eventually(member.is_up)
    finally:
        running.cancel()
        await asyncio.wait([running])
