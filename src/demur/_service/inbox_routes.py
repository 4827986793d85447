"""The routes of the inbox's page, and the list of the rows that wait."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse

from demur._core.notes import gathered_notes
from demur._files.results import write_results
from demur._inbox.cards import Detail
from demur._inbox.inbox import Inbox
from demur._reports.rendering import rendered
from demur._service.bodies import RefusalError
from demur._service.guard import INBOX
from demur._service.handling import Handler
from demur._service.intake import Intake, as_json
from demur._service.status_page import StatusPage
from demur._stream.opening import reopen_stream

_STATIC = files("demur._inbox") / "static"
_SCRIPTS = {file.name[:-3]: file for file in _STATIC.iterdir() if file.name.endswith(".js")}
_MOST_LISTED = 1000
_RowNumber = Annotated[int, Field(ge=0, lt=2**62)]
_Name = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=100, pattern=r"^[^\x00]+$")
]


class _Message(BaseModel):
    """All that the page sends. Each route reads its part."""

    reviewer: _Name
    session: _Name = "-"
    row: _RowNumber = 0
    state: str = ""
    label: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    is_new_class: bool = False
    is_whole: bool = False
    revision: _RowNumber | None = None
    in_hand: Annotated[list[_RowNumber], Field(max_length=10)] = []
    skipped: Annotated[list[_RowNumber], Field(max_length=10_000)] = []
    offset: _RowNumber = 0


def _json(content: Any, then: BackgroundTask | None = None) -> Response:
    return Response(as_json(content), media_type="application/json", background=then)


def inbox_routes(inbox: Inbox, handler: Handler, intake: Intake) -> APIRouter:
    routes = APIRouter()
    status_page = StatusPage(inbox)
    page = APIRouter(prefix=INBOX, include_in_schema=False)

    async def parsed(request: Request) -> _Message:
        try:
            message = _Message.model_validate_json(await intake.body_of(request))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "The body"
            raise RefusalError(422, f"{place}: {first['msg']}.") from None
        is_label = message.label is not None
        # A page may outlive its server, and find another state on the same port.
        if message.state not in ("", inbox.name) or (is_label and not message.state):
            raise RefusalError(409, "This page is of another review or stream. Reload it.")
        return message

    body = Depends(parsed)

    async def write_in_turn(work: Callable[[], dict[str, Any]]) -> Response:
        def in_turn() -> dict[str, Any]:
            with gathered_notes():  # a new class is no slip here
                answer = work()
            handler.start_due_refit()
            return answer

        return _json(await intake.in_turn(in_turn))

    @routes.get("/waiting")
    def waiting(
        after: Annotated[int, Query(ge=0, lt=2**62)] = 0,
        limit: Annotated[int, Query(ge=1, le=_MOST_LISTED)] = 100,
    ) -> Response:
        """The rows that wait for a label, past the stream_row `after`, as a reviewer sees them."""
        return _json(inbox.waiting(after, limit))

    @routes.get("/", include_in_schema=False)
    def root() -> Response:
        return RedirectResponse(f".{INBOX}")

    @page.get("")
    def frame() -> Response:
        return HTMLResponse((_STATIC / "inbox.html").read_bytes())

    @page.get("/")
    def with_a_slash() -> Response:
        return RedirectResponse(f"..{INBOX}")

    @page.get("/{name}.js")
    def script(name: str) -> Response:
        if name not in _SCRIPTS:
            raise RefusalError(404, "There is no such script.")
        return Response(_SCRIPTS[name].read_bytes(), media_type="text/javascript")

    @page.get("/inbox.css")
    def style() -> Response:
        own = (_STATIC / "inbox.css").read_text("utf-8")
        return Response(rendered("style.css") + own, media_type="text/css")

    @page.get("/classes")
    def classes() -> Response:
        return _json(inbox.classes())

    @page.post("/next")
    def next_rows(message: _Message = body) -> Response:
        reply = inbox.next_rows(message.reviewer, message.session, message.in_hand, message.skipped)
        return _json(reply, then=BackgroundTask(inbox.refresh_confusions))

    @page.post("/leave")
    def leave(message: _Message = body) -> Response:
        inbox.leave(message.session)
        return _json({})

    @page.post("/label")
    async def label(message: _Message = body) -> Response:
        if (text := message.label) is None:
            raise RefusalError(422, 'label is missing. "" gives the row up.')
        terms = message.is_new_class, message.revision
        return await write_in_turn(lambda: inbox.label(message.reviewer, message.row, text, *terms))

    @page.post("/undo")
    async def undo(message: _Message = body) -> Response:
        return await write_in_turn(lambda: inbox.undo(message.reviewer, message.row))

    @page.post("/history")
    def history(message: _Message = body) -> Response:
        return _json({"rows": inbox.history(message.reviewer, message.offset)})

    @page.post("/disputes")
    def disputes(message: _Message = body) -> Response:
        return _json({"rows": inbox.disputes(message.reviewer, message.offset)})

    @page.post("/row")
    def own_row(message: _Message = body) -> Response:
        detail: Detail = "whole" if message.is_whole else "usual"
        return _json(inbox.own_row(message.reviewer, message.row, detail))

    @page.get("/status")
    def status() -> Response:
        return HTMLResponse(status_page.html(is_a_file=False))

    @page.get("/status.html")
    def status_file() -> Response:
        saved_as = {"Content-Disposition": 'attachment; filename="status.html"'}
        return HTMLResponse(status_page.html(is_a_file=True), headers=saved_as)

    @page.get("/finished.csv")
    def finished() -> Response:
        folder = TemporaryDirectory()
        path = Path(folder.name, "finished.csv")
        _write_finished(inbox.path, path)
        return FileResponse(path, filename=path.name, background=BackgroundTask(folder.cleanup))

    routes.include_router(page)
    return routes


def _write_finished(state: Path, path: Path) -> None:
    with reopen_stream(state, write=False) as stream, stream.transaction(write=False):
        review = stream.review
        if not (review and review.is_done):  # its scores would tell reviewers too much
            raise RefusalError(404, "There is no finished review here.")
        write_results(path, stream.export("all"))
