"""The REST API under /api. `security.SecurityMiddleware` controls access to it."""

import asyncio
import dataclasses
import json
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, Response, StreamingResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import Route

from hailo_lab.apps.server import bench_routes
from hailo_lab.apps.server import rest_bodies as bodies
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.server.security import create_error_response
from hailo_lab.errors import InputError, LabError
from hailo_lab.events import Event, Reply
from hailo_lab.runtime.files import replace_surrogates

MAX_CHATS = 64

_NamedEvent = tuple[str, dict[str, Any]]


def add_routes(app: FastAPI, resources: AppResources) -> None:
    """Route all of /api to the API, so that an unknown path there returns a JSON error and not the page."""
    api = FastAPIOffline(
        title="hailo_lab",
        version=version("hailo-lab"),
        docs_url="/api/docs",
        redoc_url=None,
        openapi_url="/api/openapi.json",
        static_url="/api/static",
        swagger_ui_parameters={"validatorUrl": None},  # The default validator is a remote service.
        dependencies=[Depends(HTTPBearer(auto_error=False, description="The password, if one is set."))],
        responses={status: {"model": bodies.Failure} for status in ("4XX", "503")},
    )

    async def handle_error(request: Request, error: Exception) -> Response:
        http_error = _convert_to_http_error(error)
        return create_error_response(
            HTTPException(http_error.status_code, resources.tools.mask_secrets(http_error.detail), http_error.headers)
        )

    for error_type in (HTTPException, RequestValidationError, LabError, Exception):
        api.add_exception_handler(error_type, handle_error)
    _add_tool_routes(api, resources)
    _add_chat_routes(api, resources)
    bench_routes.add_routes(api, resources)
    app.router.routes.append(Route("/api/{rest:path}", api))
    for name in ("docs", "openapi.json"):
        app.router.routes.append(Route(f"/{name}", RedirectResponse(f"/api/{name}")))


def _convert_to_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RequestValidationError):
        detail = error.errors()[0]
        if detail["type"] == "json_invalid":
            return HTTPException(
                400, f"The body is not JSON: {detail['ctx']['error']} at character {detail['loc'][1]}."
            )
        field_path = ".".join(map(str, detail["loc"][1:])) or "body"
        if detail["type"] == "extra_forbidden":
            return HTTPException(
                422,
                f"Unknown field {field_path}. A chat takes `message`. A call takes `name` and `arguments`. "
                "An input takes `name` and `value`.",
            )
        return HTTPException(422, f"{field_path}: {detail['msg'].removeprefix('Value error, ')}.")
    if isinstance(error, LabError):
        return HTTPException(422 if isinstance(error, InputError) else 503, str(error))
    return HTTPException(500, "Internal server error. See the server's log.")


def _add_tool_routes(api: FastAPI, resources: AppResources) -> None:
    @api.get("/api/tools", response_model=bodies.ToolList)
    def list_tools() -> Any:
        """List the tools, without their hidden parameters."""
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.schema, "approval": tool.approval}
            for tool in resources.tools
        ]
        return {"tools": tools, "problems": resources.tools.problems}

    @api.post("/api/tools/call", response_model=bodies.CallReply)
    async def call_tool(body: bodies.CallRequest) -> Any:
        """Run one tool, with no model."""
        try:
            tool = resources.tools[body.name]
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        if tool.approval:
            raise HTTPException(403, f"{tool.name} needs a user's approval. Use the page, a notebook or the chat.")
        tools = resources.tools.copy_for_turn()  # An emergency stop also cancels a call that waits for a thread.
        result = await resources.tool_threads.run_call(
            tool.name, lambda: tools.run_call(tools.validate_call(tool.name, body.arguments))
        )
        if not result["ok"]:
            raise HTTPException(424 if tool.remote else 422, result["error"])
        return {**result, "credits": tool.credit}


def _add_chat_routes(api: FastAPI, resources: AppResources) -> None:
    chat_slots = threading.Semaphore(MAX_CHATS)

    @api.get("/api/models", response_model=bodies.ModelList)
    def list_models() -> Any:
        """List the models that a chat request may name."""
        return {"models": resources.list_models(), "default": resources.default_model}

    @api.post("/api/chat", response_model=bodies.ChatReply, responses={200: {"content": {"text/event-stream": {}}}})
    async def post_chat(body: bodies.ChatRequest, request: Request) -> Any:
        """Run one turn on the shared bench. The server keeps no conversation between requests."""
        events = _stream_turn(resources, body, request, chat_slots)
        if not body.stream:
            return [data async for _, data in events][-1]
        first_event = await anext(events)  # An error before the first event sets the status code.
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(_encode_events(first_event, events), 200, headers, "text/event-stream")


async def _stream_turn(
    resources: AppResources, body: bodies.ChatRequest, request: Request, chat_slots: threading.Semaphore
) -> AsyncIterator[_NamedEvent]:
    """Run a turn in its own thread, and yield its events. It blocks no direct call, and ends without a reader."""
    if not chat_slots.acquire(blocking=False):
        raise HTTPException(
            429, f"The limit of {MAX_CHATS} concurrent chats is reached. Retry later.", {"Retry-After": "5"}
        )
    loop, cancel = asyncio.get_running_loop(), threading.Event()
    queue: asyncio.Queue[_NamedEvent | Exception | None] = asyncio.Queue()

    def put_item(item: _NamedEvent | Exception | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(queue.put_nowait, item)

    def run_turn() -> None:
        remove_stop_handler = resources.bench.add_stop_handler(cancel.set)  # The turn may wait for the model to load.
        try:
            for event in _generate_events(resources, body, cancel):
                put_item(event)
        except Exception as error:  # noqa: BLE001 - The consumer re-raises it.
            put_item(error)
        finally:
            remove_stop_handler()
            chat_slots.release()
            put_item(None)

    # The body has been read, so the next ASGI message is the client's disconnect.
    disconnect = asyncio.ensure_future(request.receive())
    disconnect.add_done_callback(lambda _: cancel.set())
    threading.Thread(target=run_turn, daemon=True).start()
    while item := await queue.get():
        if isinstance(item, Exception):
            raise item
        yield item


def _generate_events(
    resources: AppResources, body: bodies.ChatRequest, cancel: threading.Event
) -> Iterator[_NamedEvent]:
    try:
        model = resources.resolve_model_name(body.model)
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    agent = resources.create_agent(model)
    agent.automations = resources.automations
    for event in agent.stream(
        agent.restore_conversation([message.model_dump() for message in body.conversation]), cancel
    ):
        yield type(event).__name__.lower(), _serialize_event(event, model, body)


def _serialize_event(event: Event, model: str, body: bodies.ChatRequest) -> dict[str, Any]:
    if not isinstance(event, Reply):
        return dataclasses.asdict(event)
    text = replace_surrogates(event.text)
    pending_calls = [bodies.CallRequest(name=call.name, arguments=call.arguments) for call in event.pending_calls]
    return bodies.ChatReply(
        ok=True,
        model=model,
        text=text,
        calls=event.calls,
        refused=[replace_surrogates(rejection.reason) for rejection in event.trace.rejections],
        state=event.trace.after,
        ending=event.trace.ending,
        credits=event.credits,
        seconds=event.seconds,
        generated_tokens=event.generated_tokens,
        messages=[*body.conversation, bodies.ChatMessage(role="assistant", content=text, pending_calls=pending_calls)],
    ).model_dump()


async def _encode_events(first_event: _NamedEvent, remaining_events: AsyncIterator[_NamedEvent]) -> AsyncIterator[str]:
    event: _NamedEvent | None = first_event
    while event:
        yield f"event: {event[0]}\ndata: {json.dumps(event[1])}\n\n"
        try:
            event = await anext(remaining_events, None)
        except LabError as error:
            event = "error", {"ok": False, "error": str(error)}
