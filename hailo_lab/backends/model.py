"""A loaded model that many conversations share through one request queue."""

import atexit
import json
import re
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from hailo_lab.backends.protocol import Backend, Request, TokenizerBusyError
from hailo_lab.backends.tokens import estimate_token_count
from hailo_lab.backends.tool_format import ToolFormat
from hailo_lab.errors import ModelError
from hailo_lab.events import Message, Usage, Waiting

LAB_CLOSED_MESSAGE = "This lab was closed. Create a new Lab()."

_POLL_INTERVAL = 0.05
_MAX_CACHED_COUNTS = 4096
_GENERIC_TOKEN = r"<\|[^\s<>|]{1,40}\|>|<｜[^<>｜]{1,40}｜>"
# The tool list of the JSON call format. JSON has no raw newline, so a tool's description cannot match at either end.
_TOOL_LIST = re.compile(r"^<tools>(\[.*\]|(?:\n\{.*)*\n)</tools>$", re.M)

type _OutputQueue = SimpleQueue[str | Usage | BaseException]


class Model:
    """A reference-counted `backend`. Requests run on worker threads, so a stalled consumer never blocks others."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.name, self.capacity, self.parallel = backend.name, backend.capacity, backend.parallel
        self.reference_count = 1
        self._lock = threading.Lock()  # While it is held and `reference_count` > 0, the backend stays open.
        self._token_counts: dict[int, int] = {}
        self.tool_format: ToolFormat | None = getattr(backend, "tool_format", None)
        markers = (*backend.markers, *(self.tool_format.tags if self.tool_format else ()))
        other_tokens = [text for text in markers if len(text) > 1 and not re.fullmatch(_GENERIC_TOKEN, text)]
        self._control_token_pattern = re.compile("|".join([_GENERIC_TOKEN, *map(re.escape, other_tokens)]))
        # Daemon threads, since Python joins those of a ThreadPoolExecutor before `atexit` can stop their requests.
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._workers = [
            threading.Thread(target=self._run_jobs, name="hailo-lab-model", daemon=True) for _ in range(self.parallel)
        ]
        for worker in self._workers:
            worker.start()
        self._active_requests: list[threading.Event] = []
        atexit.register(self.close, for_all=True)

    def count(self, text: str) -> int:
        """Return the token count of `text`. The LRU cache is keyed by hash, so it retains no text."""
        with self._lock:
            self._check_open()
            try:
                token_count = self._token_counts.pop(hash(text), 0) or self.backend.count(text)
            except TokenizerBusyError:
                return estimate_token_count(text)
            self._token_counts[hash(text)] = token_count
            if len(self._token_counts) > _MAX_CACHED_COUNTS:
                del self._token_counts[next(iter(self._token_counts))]
            return token_count

    def escape_control_tokens(self, text: str, allowed: str = "") -> str:
        """Insert U+200B into each control token in `text` that is not in `allowed`, so that it is plain text."""
        return self._control_token_pattern.sub(
            lambda match: match[0] if match[0] in allowed else f"{match[0][0]}\u200b{match[0][1:]}", text
        )

    def _escape_message(self, message: Message) -> Message:
        """Escape `message`, except the tags of the model's own calls and of the system message's tool list."""
        if self.tool_format and message.role == "assistant":
            return replace(message, content=self.escape_control_tokens(message.content, self.tool_format.sample_call))
        parts = _TOOL_LIST.split(message.content) if message.role == "system" else [message.content]
        parts = [self.escape_control_tokens(part) for part in parts]
        parts[1::2] = [f"<tools>{schemas}</tools>" for schemas in parts[1::2]]
        return replace(message, content="".join(parts))

    def stream(self, request: Request, cancel: threading.Event) -> Generator[Waiting | str | Usage]:
        """Queue `request` and yield its output. Setting `cancel` ends the stream early.

        Yield `Waiting` when the queue position changes, "" when generation starts, the text, and then one `Usage`.
        """
        tools = json.loads(self.escape_control_tokens(json.dumps(request.tools, ensure_ascii=False, default=str)))
        request = replace(request, messages=tuple(map(self._escape_message, request.messages)), tools=tuple(tools))
        outputs: _OutputQueue = SimpleQueue()
        stop_event = threading.Event()
        with self._lock:
            self._check_open()
            self._active_requests.append(stop_event)
            self._jobs.put(partial(self._run_request, request, outputs, stop_event))
        last_position, generated_count = 0, 0
        try:
            while not cancel.is_set():
                try:
                    output = outputs.get(timeout=_POLL_INTERVAL)
                except Empty:
                    requests = list(self._active_requests)
                    position = requests.index(stop_event) + 1 - self.parallel if stop_event in requests else 0
                    if position > 0 and position != last_position:
                        yield Waiting(last_position := position)
                    continue
                if isinstance(output, BaseException):
                    raise output
                yield output
                if isinstance(output, Usage):
                    return
                generated_count += bool(output)
            yield Usage(generated_tokens=generated_count, finish="cancelled")
        finally:
            stop_event.set()

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It holds the request's text, which must not outlive the request.
        self._jobs.put(None)  # Stops the next worker.

    def _run_request(self, request: Request, outputs: _OutputQueue, stop_event: threading.Event) -> None:
        result: Usage | BaseException = ModelError("The model stopped before the end of its reply. Try again.")
        try:
            if not stop_event.is_set():
                outputs.put("")
                with closing(self.backend.generate(request)) as generation:
                    for output in generation:
                        if stop_event.is_set():
                            break
                        if isinstance(output, Usage):
                            result = output
                        elif output:
                            outputs.put(output)
        except BaseException as error:  # noqa: BLE001  The consumer's thread re-raises it.
            result = error
        self._active_requests.remove(stop_event)
        outputs.put(result if self.reference_count else ModelError(LAB_CLOSED_MESSAGE))

    def _check_open(self) -> None:
        if not self.reference_count:
            raise ModelError(LAB_CLOSED_MESSAGE)

    def acquire_reference(self) -> bool:
        """Increment the reference count and return True, or return False if it is 0."""
        with self._lock:
            self.reference_count += bool(self.reference_count)
            return bool(self.reference_count)

    def close(self, *, for_all: bool = False) -> None:
        """Decrement the reference count, or set it to 0 if `for_all`. At 0, close the backend."""
        with self._lock:
            if not self.reference_count:
                return
            self.reference_count = 0 if for_all else self.reference_count - 1
            if self.reference_count:
                return
        atexit.unregister(self.close)
        for stop_event in list(self._active_requests):
            stop_event.set()
        self._jobs.put(None)
        for worker in self._workers:
            worker.join()
        self.backend.close()
