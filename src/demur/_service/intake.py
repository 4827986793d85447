"""Take in requests' bodies within limits, and hand those that wait to one thread, together."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from starlette.requests import Request as Upload

from demur._core.strict_json import strict_json
from demur._service.bodies import RefusalError, items_of
from demur._service.handling import Handler, Kind, Request

MAX_BODY = 16_000_000  # bytes
UPLOAD_SECONDS = 30
MAX_HELD = 128_000_000  # bytes, of all the bodies that are not yet answered
_SMALL_BODY = 64_000  # which is taken also while large ones fill the room
_BATCH_BYTES = 1_000_000  # after which no more requests join a batch


T = TypeVar("T")


def as_json(content: Any) -> str:
    try:
        return json.dumps(content, allow_nan=False)
    except ValueError:  # seldom, and the walk through a large answer is slow
        return json.dumps(strict_json(content))


class _Waiting(NamedTuple):
    kind: Kind
    body: bytearray
    reply: "Future[str]"


class Intake:
    """The queue of requests. Its one thread gives the stream its order."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._writer = ThreadPoolExecutor(1)
        self._waiting = deque[_Waiting]()
        self._held = 0

    async def answer(self, kind: Kind, upload: Upload) -> str:
        """Return the answer in JSON, once it is stored."""
        body = bytearray()
        is_queued = False
        try:
            await self._receive(upload, body)
            is_queued = True
            reply = Future[str]()
            self._waiting.append(_Waiting(kind, body, reply))
            self._writer.submit(self._answer_those_that_wait)
            return await asyncio.wrap_future(reply)
        finally:
            self._held -= len(body)
            if not is_queued:
                body.clear()  # a refusal's traceback would keep it

    async def in_turn(self, work: Callable[[], T]) -> T:
        """Do other work that writes, between the requests."""
        return await asyncio.wrap_future(self._writer.submit(work))

    async def body_of(self, upload: Upload) -> bytearray:
        body = bytearray()
        try:
            await self._receive(upload, body)
        finally:
            self._held -= len(body)
        return body

    async def _receive(self, upload: Upload, body: bytearray) -> None:
        too_large = f"The body is past the limit of {MAX_BODY:,} bytes."
        if int(upload.headers.get("content-length", 0)) > MAX_BODY:
            raise RefusalError(413, too_large)
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in upload.stream():
                    body += chunk
                    self._held += len(chunk)
                    if len(body) > MAX_BODY:
                        raise RefusalError(413, too_large)
                    if self._held > MAX_HELD and len(body) > _SMALL_BODY:
                        raise RefusalError(503, "Too many large bodies wait. Send it again.")
        except TimeoutError:
            raise RefusalError(408, f"The body did not come within {UPLOAD_SECONDS} s.") from None

    def _answer_those_that_wait(self) -> None:
        requests = []
        replies = []
        size = 0
        while self._waiting and size < _BATCH_BYTES:
            kind, body, reply = self._waiting.popleft()
            size += len(body)
            if not reply.set_running_or_notify_cancel():
                continue
            try:
                requests.append(Request(kind, items_of(_parsed(body), kind)))
                replies.append(reply)
            except (MemoryError, RefusalError, ValueError) as error:
                reply.set_exception(error)
        answers = self._handler.replies(requests) if requests else []
        for reply, answer in zip(replies, answers, strict=True):
            if isinstance(answer, Exception):
                reply.set_exception(answer)
            else:
                reply.set_result(as_json(answer))

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)


def _parsed(body: bytearray) -> Any:
    try:
        return json.loads(body)
    except (RecursionError, ValueError) as error:
        raise RefusalError(400, f"The body is not JSON: {error}") from error
