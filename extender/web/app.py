"""The routes of `berth web`."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Protocol
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from extender.web.held import HeldCluster
from extender.web.questions import Answer, Job, Progress, Question, Questions
from extender.web.render import STATIC, article_of, compile_templates, link, render
from extender.web.views.audit import audit_view
from extender.web.views.cluster import cluster_view
from extender.web.views.node import node_view
from extender.web.views.queues import queues_view
from extender.web.views.waiting import pod_view, waiting_view
from extender.web.views.workload import workload_view
from extender.web.what_if import FORMS, arguments_of, as_typed, fault_in

MAX_RELEASE_BYTES = 4 << 20
_MOST_RELEASES = 16
_MOST_SUGGESTED = 300
_PATIENCE_SECONDS = 0.7  # An answer that takes longer comes after its page, which shows progress.

Fields = Mapping[str, str]
View = Callable[[HeldCluster, Fields], dict[str, Any]]
_VIEWS: dict[str, tuple[str, View]] = {
    "/": ("cluster", cluster_view),
    "/node": ("node", node_view),
    "/workload": ("workload", workload_view),
    "/waiting": ("waiting", waiting_view),
    "/pod": ("pod", pod_view),
    "/queues": ("queues", queues_view),
    "/audit": ("audit", audit_view),
}


class RunCommand(Protocol):
    def __call__(self, arguments: Sequence[str], standard_input: bytes, progress: Progress, /) -> Answer:
        """Runs `berth` with these arguments and `-o html`, on the held cluster."""


@dataclass
class Site:
    held: HeldCluster
    run_command: RunCommand
    source_flags: Sequence[str] = ()  # With these, a command in a terminal reads the same cluster.
    prices: str | None = None
    _releases: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._questions = Questions(lambda: (self.held.revision, bool(self.held.staleness)))

    def app(self) -> Starlette:
        compile_templates()  # Otherwise each question's process would compile them again.
        routes = [
            *(Route(path, partial(self._view, *view)) for path, view in _VIEWS.items()),
            *(Route(f"/{command}", partial(self._what_if, command)) for command in FORMS),
            Route("/simulate", self._paste, methods=["POST"]),
            Route("/status", self._status),
            Route("/questions/{id}", self._question, methods=["GET", "DELETE"]),
            Route("/questions/{id}/report.html", self._report),
            Mount("/static", StaticFiles(directory=STATIC)),
        ]
        return Starlette(routes=routes, exception_handlers={404: self._not_found})

    async def _view(self, name: str, view: View, request: Request) -> Response:
        fields = _given(request.query_params)

        def job(_: Progress) -> Answer:
            context = view(self.held, fields)
            command = (
                as_typed([*context.pop("command"), *self.source_flags]) if "command" in context else None
            )
            return Answer(render(f"{name}.html", served=True, fields=fields, command=command, **context))

        return await self._page(name, fields, self._ask(request.url.path, fields, job, is_what_if=False))

    async def _what_if(self, command: str, request: Request) -> Response:
        if fault := fault_in(command, request.query_params.multi_items()):
            return await self._page(command, {}, error=fault, status=400)
        fields = _given(request.query_params)
        release = self._releases.get(fields.get("release", ""), "")
        if "release" in fields and not release:
            error = "Berth no longer has the release that was pasted for this link. Paste it again."
            return await self._page(command, fields, error=error, status=410)
        if not fields:
            return await self._page(command, fields)
        prices = ["--prices", self.prices] if self.prices and command == "consolidate" else []
        job = partial(self.run_command, arguments_of(command, fields, prices), release.encode())
        question = self._ask(f"/{command}", fields, job, is_what_if=True)
        typed = as_typed(arguments_of(command, fields, [*prices, *self.source_flags]))
        return await self._page(command, fields, question, command=typed, release=release)

    async def _paste(self, request: Request) -> Response:
        """A release may hold secrets and is too long for a URL, so that gets only a key to it."""
        limit = (
            f"The release is larger than the limit of {MAX_RELEASE_BYTES >> 20} MiB. Give it to -f instead."
        )
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            # A form writes a line break as six bytes.
            if len(body) > 6 * MAX_RELEASE_BYTES + (1 << 16):
                return await self._page("simulate", {}, error=limit, status=413)
        try:
            given = dict(parse_qsl(body.decode(), errors="strict", max_num_fields=50))
        except ValueError:
            return await self._page("simulate", {}, error="The form could not be read.", status=400)
        release, fields = given.pop("release", "").replace("\r\n", "\n"), _given(given)
        if len(release.encode()) > MAX_RELEASE_BYTES:
            return await self._page("simulate", fields, error=limit, status=413)
        if release.strip():
            if len(self._releases) >= _MOST_RELEASES:
                del self._releases[next(iter(self._releases))]
            fields["release"] = key = secrets.token_urlsafe(9)
            self._releases[key] = release
        return RedirectResponse(link("/simulate", **(fields or {"run": "1"})), 303)

    def _ask(self, path: str, fields: Fields, job: Job, *, is_what_if: bool) -> Question:
        return self._questions.ask(link(path, **fields), job, is_what_if=is_what_if)

    async def _page(
        self, name: str, fields: Fields, question: Question | None = None, status: int = 200, **more: Any
    ) -> Response:
        if question:
            await question.wait(_PATIENCE_SECONDS)
        if name in FORMS:
            more |= {"suggested": self._suggested(), "most_bytes": MAX_RELEASE_BYTES, "prices": self.prices}
        context = {"command": None, "release": "", "error": None, **more, **_state_of(question)}
        page = render("page.html", name=name, fields=fields, held=self.held, forms=FORMS, **context)
        return HTMLResponse(page, status)

    def _suggested(self) -> dict[str, list[str]]:
        nodes = list(self.held.cluster.nodes.values())
        groups = {value for node in nodes for value in (node.pool, node.zone)}
        labels = {each for node in nodes for each in node.labels.items() if each[1] in groups}
        selectors = sorted(f"{key}={value}" for key, value in labels)[:_MOST_SUGGESTED]
        return {
            "selectors": selectors,
            "nodes": [*selectors, *islice(sorted(self.held.cluster.nodes), _MOST_SUGGESTED)],
            "domains": ["node", *sorted({key for key, _ in labels})],
        }

    async def _status(self, _: Request) -> Response:
        held = self.held
        return JSONResponse({"revision": held.revision, "stale": held.staleness, "live": bool(held.feed)})

    async def _question(self, request: Request) -> Response:
        if (question := self._questions.by_id.get(request.path_params["id"])) is None:
            return Response(status_code=404)
        if request.method == "DELETE":
            question.cancel()
        await question.wait(_PATIENCE_SECONDS)
        return HTMLResponse(render("answer.html", error=None, held=self.held, **_state_of(question)))

    async def _report(self, request: Request) -> Response:
        question = self._questions.by_id.get(request.path_params["id"])
        if not (question and question.is_what_if and question.answer and question.answer.html):
            return await self._not_found(request)
        if question.was_stale:  # A file would give it today's date, and no warning.
            return await self._not_found(request)
        saved = {"Content-Disposition": 'attachment; filename="berth-report.html"'}
        return HTMLResponse(question.answer.html, headers=saved)

    async def _not_found(self, _: Request, __: Exception | None = None) -> Response:
        return await self._page("missing", {}, error="There is no such page.", status=404)


def _given(fields: Fields) -> dict[str, str]:
    return {name: value.strip() for name, value in fields.items() if value.strip()}


def _state_of(question: Question | None) -> dict[str, Any]:
    if question is None:
        return {"question": None}
    html = question.answer.html if question.answer else ""
    return {
        "question": question,
        "html": article_of(html) if question.is_what_if and html else html,
        "seconds": int(time.time() - question.asked_at),
    }
