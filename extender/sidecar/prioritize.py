"""The prioritize verb: a score for each node that passed filter."""

from typing import NamedTuple

from extender.scheduling.scoring import follows_scheduler, score_as_extender
from extender.sidecar.verb import VerbState
from extender.sidecar.wire import asks_about_survivors
from extender_core.offer import Offer
from extender_core.reply import priority_list

# Scores this young are as good as new ones, even if an event has come since.
_FRESH_SECONDS = 0.02


class _Prepared(NamedTuple):
    filter_body: bytes
    filter_reply: bytes
    scores: bytes
    generation: int
    at: float


class Prioritize:
    def __init__(self, state: VerbState) -> None:
        self._state = state
        self._prepared: _Prepared | None = None

    def prepare(self, filter_body: bytes, filter_reply: bytes, scored: Offer, favourite: int) -> None:
        """Keep filter's scores for the call that usually follows it, which then needs no decoding."""
        cluster, self._prepared = self._state.cluster, None
        if len(scored) > 1:
            scores = self._reply(scored, favourite)
            self._prepared = _Prepared(filter_body, filter_reply, scores, cluster.generation, cluster.clock())

    def _reply(self, scored: Offer, favourite: int) -> bytes:
        # Putting the likeliest node on top makes the guess come true, but it overrides the profile's choice.
        return priority_list(scored, -1 if follows_scheduler(self._state.cluster) else favourite)

    async def __call__(self, body: bytes) -> bytes:
        self._state.catch_up()
        state, cluster, prepared, self._prepared = self._state, self._state.cluster, self._prepared, None
        silent = state.is_stale("prioritize")
        if (
            prepared is not None
            and (prepared.generation == cluster.generation or cluster.clock() - prepared.at < _FRESH_SECONDS)
            and asks_about_survivors(body, prepared.filter_body, prepared.filter_reply)
        ):
            return b"[]" if silent else prepared.scores
        call, offer = state.reader.read_call(body)
        if silent:
            return b"[]"
        with cluster.fork():
            cluster.assumed.forget(call.pod.uid)
            favourite = score_as_extender(cluster, call.pod, offer)
        own = cluster.assumed.get(call.pod.uid)
        if own is None or favourite < 0:
            return priority_list(offer)
        cluster.assumed.expect(own, offer, favourite)
        return self._reply(offer, favourite)
