"""The page's own routes: the stream of updates, the bench's controls, the downloads, and speech input and output."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse

from hailo_lab import voice
from hailo_lab.apps.server.tool_threads import run_without_queueing
from hailo_lab.apps.web import panels
from hailo_lab.apps.web.session import BrowserSession
from hailo_lab.apps.web.session_store import SessionStore
from hailo_lab.display.project import ControlRequest
from hailo_lab.errors import LabError
from hailo_lab.evals import dump_cases

MIN_UPDATE_INTERVAL = 0.03
MICROPHONE_SAMPLE_RATE = 16_000


class PageDiffer:
    """Keeps the state that one connection was last sent, so that only differences are sent next."""

    def __init__(self, session: BrowserSession) -> None:
        self.session = session
        self._sent_state: dict[str, Any] = {}

    def compute_changes(self) -> dict[str, Any]:
        """Return the entries that changed since the previous call.

        A panel name or a turn id maps to HTML. `turns` lists all turn ids, and `busy` lists the unfinished ones.
        `speak` lists new sentences for speech output.
        """
        session, turns = self.session, self.session.turns
        state: dict[str, Any] = {"busy": [turn.id for turn in turns if not turn.done.is_set()]}
        is_model_ready = session.resources.start_loading(session.model).is_ready
        state["turns"] = [turn.id for turn in turns]
        state |= {turn.id: panels.render_turn(turn, is_model_ready) for turn in turns}
        state |= panels.render_panels(session)
        changes = {name: value for name, value in state.items() if self._sent_state.get(name) != value}
        self._sent_state = state
        while session.speech_queue:
            changes.setdefault("speak", []).append(session.speech_queue.popleft())
        return changes


def add_routes(app: FastAPI, sessions: SessionStore) -> None:
    """Add the routes under /live/KEY, where KEY is the page's Gradio session hash."""
    router = APIRouter(prefix="/live/{key}", include_in_schema=False)
    settings = sessions.resources.settings

    async def get_session(key: str) -> BrowserSession:
        if not (session := sessions.by_key.get(key)):
            raise HTTPException(404, "The session has expired. Reload the page.")
        return session

    OpenSession = Annotated[BrowserSession, Depends(get_session)]

    @router.get("", response_class=EventSourceResponse)
    async def stream_changes(key: str, session: OpenSession) -> AsyncIterator[dict[str, Any]]:
        loop, update_event, differ = asyncio.get_running_loop(), asyncio.Event(), PageDiffer(session)

        def notify_update() -> None:
            loop.call_soon_threadsafe(update_event.set)

        session.listeners.add(notify_update)
        sessions.mark_connected(key)
        try:
            while key in sessions.by_key:
                update_event.clear()
                is_loading = not session.resources.start_loading(session.model).agent.done()
                if changes := await run_in_threadpool(differ.compute_changes):
                    yield changes
                    await asyncio.sleep(MIN_UPDATE_INTERVAL)
                with suppress(TimeoutError):
                    await asyncio.wait_for(update_event.wait(), 1 if is_loading else None)
        finally:
            session.listeners.discard(notify_update)
            if not session.listeners:
                sessions.mark_disconnected(key)

    @router.post("/leave", status_code=204)
    def leave_session(session: OpenSession) -> None:
        session.cancel_turns()

    @router.post("/emergency-stop", status_code=204)
    async def run_emergency_stop(session: OpenSession) -> None:
        with session.report_errors():
            await run_without_queueing(session.bench.emergency_stop)

    @router.post("/control", status_code=204)
    def apply_control(session: OpenSession, control: ControlRequest) -> None:
        with session.report_errors():
            control.apply_to(session.bench, session.automations)

    @router.get("/cases.yaml")
    def download_cases(session: OpenSession) -> Response:
        if not (cases := session.build_cases()):
            raise HTTPException(409, "There is no finished answer to download yet. Send a message first.")
        return Response(dump_cases(cases), media_type="application/yaml")

    @router.get("/prompt.yaml")
    def download_prompt(session: OpenSession) -> Response:
        return Response(session.prompt.to_yaml(), media_type="application/yaml")

    @router.post("/warm", status_code=204)
    def warm_transcriber(session: OpenSession) -> None:
        with session.report_errors():
            voice.preload_models(settings, speak=False)

    @router.post("/listen", status_code=204)
    def transcribe_recording(
        session: OpenSession, pcm_bytes: Annotated[bytes, Body(media_type="application/octet-stream")] = b""
    ) -> None:
        with session.report_errors():
            samples = np.frombuffer(pcm_bytes, "<i2", len(pcm_bytes) // 2)
            if text := voice.transcribe_speech((MICROPHONE_SAMPLE_RATE, samples), settings):
                session.start_turn(text)
            else:
                raise LabError("No words were heard. Speak closer to the microphone, then press it again.")

    @router.get("/say")
    def synthesize_speech(session: OpenSession, text: Annotated[str, Query(max_length=2000)]) -> Response:
        with session.report_errors():
            return Response(voice.synthesize_speech(text, settings).wav(), media_type="audio/wav")
        return Response(status_code=503)

    app.include_router(router)
