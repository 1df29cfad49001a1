"""Loopback servers for tests: a scriptable one, and a fake hailo-ollama that is written from its source."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fake_hailo_platform

from hailo_lab.backends.template import ChatTemplate
from hailo_lab.events import Message


class SimulatedCrash(Exception):
    """Raise this in a handler or its stream to drop the connection, as a killed server does."""


@contextmanager
def run_server(respond):
    """Serve `respond(path, body) -> (status, dict, text, or a generator of those)`. Yield `.url` and `.requests`."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            requests.append(SimpleNamespace(path=self.path, body=body, headers=self.headers))
            try:
                status, content = respond(self.path, body)
            except SimulatedCrash:
                self.close_connection = True
                return
            self.send_response(status)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            with suppress(SimulatedCrash, ConnectionError):
                self.end_headers()
                for part in [content] if isinstance(content, dict | str) else content:
                    data = (part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) + "\r\n").encode()
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                self.wfile.write(b"0\r\n\r\n")
            getattr(content, "close", list)()

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()


class FakeHailoOllama:
    """A handler for `run_server` that runs on a fake `Board`. `version` is "5.1.1", "5.3.0" or "5.5.0"."""

    def __init__(self, version, directory, **board):
        self.board = fake_hailo_platform.Board(tuple(map(int, version.split("."))), **board)
        self.version = self.board.version[:2]
        self.name = "qwen2.5-instruct:1.5b" if self.version == (5, 1) else "qwen2.5:1.5b"
        self.genai = fake_hailo_platform.create_modules(self.board)[1]
        self._hef = fake_hailo_platform.write_hef(directory / "blob")
        self._lock, self._history = threading.Lock(), []
        self.llm = self._loaded_name = None
        self.has_crashed = False

    def __call__(self, path, body):
        if self.has_crashed:
            raise SimulatedCrash
        static_responses = {
            "/": "hailo-ollama is running",
            "/api/version": {"version": "0.5.1"},
            "/api/tags": {"models": [{"name": "llama3.2:3b"}, {"name": self.name}]},
            "/api/show": {"model_info": ""},
            "/hailo/v1/list": {"models": ["llama3.2:3b", "qwen2:1.5b", self.name]},
        }
        if path != "/api/chat":
            return (200, static_responses[path]) if path in static_responses else (404, "server=oatpp\ncode=404\n")
        try:
            self._validate_body(body)
            if body["model"] not in ("llama3.2:3b", self.name):
                return 200 if self.version == (5, 1) else 404, {"error": f"model '{body['model']}' not found"}
            if "messages" not in body and body.get("keep_alive") == 0:
                with self._lock:
                    self._unload_model()
                return 200, {"done": True, "done_reason": "unload"}
            lines = self._stream_chat(body["model"], body["messages"], body.get("options") or {})
            next(lines)
        except (ValueError, fake_hailo_platform.HailoRTException) as error:
            return (
                500,
                f"server=oatpp/1.4.0\ncode=500\ndescription=Internal Server Error\n{error}\nstacktrace:\n  - x\n",
            )
        if body.get("stream", True):
            return 200, lines
        lines = list(lines)
        return 200, lines[-1] | {"message": {"content": "".join(line["message"]["content"] for line in lines)}}

    def _validate_body(self, body):
        if isinstance(body.get("tools"), list) and self.version < (5, 5):
            raise ValueError("Node is NOT a STRING")
        if isinstance(body.get("format"), dict) or isinstance(body.get("keep_alive"), str):
            raise ValueError("Node has the wrong type")
        if not all(isinstance(message.get("content"), str) for message in body.get("messages", ())):
            raise ValueError("Node is NOT a STRING")

    def _unload_model(self):
        if self.llm:
            self.llm.release()
            self.llm.device.release()
        self.llm, self._loaded_name, self._history = None, None, []

    def _load_model(self, name):
        """As in the real server, the name is recorded before the load, so a failed load is not tried again."""
        if name != self._loaded_name:
            self._unload_model()
            self._loaded_name = name
            self.board.pass_seconds = 1.47 if name == "llama3.2:3b" else fake_hailo_platform.PASS_SECONDS
            self.llm = self.genai.LLM(self.genai.VDevice(), str(self._hef))
        if not self.llm:
            self.has_crashed = self.version == (5, 1)  # It dereferences a null pointer.
            raise SimulatedCrash if self.has_crashed else ValueError("LLM not loaded")
        return self.llm

    def _stream_chat(self, name, chat, options):
        with self._lock:
            llm = self._load_model(name)
            end, reply = llm.get_generation_recovery_sequence(), []
            with llm.generate(
                self._get_uncached_input(chat),
                temperature=options.get("temperature") or None,
                do_sample=options.get("temperature") != 0,
                frequency_penalty=options.get("frequency_penalty"),
                max_generated_tokens=options.get("num_predict"),
            ) as completion:
                yield
                for token in completion:  # Each read has HailoRT's default timeout of 10 s.
                    if completion.generation_status.name == "GENERATING":
                        reply.append(token.removesuffix(end))
                        yield {"message": {"role": "assistant", "content": reply[-1]}, "done": False}
                reason = "length" if completion.generation_status.name == "MAX_TOKENS_REACHED" else "stop"
            yield {"message": {"content": ""}, "done": True, "done_reason": reason, "eval_count": len(reply)}
            # As in the real server, a reply is not recorded if the client disconnects.
            text = "".join(reply)
            if self.version == (5, 1):
                self._history += text
            else:
                self._history.append(self._serialize_message({"role": "assistant", "content": text}))

    def _serialize_message(self, message):
        if self.version > (5, 3):
            return json.dumps(message)
        content = message["content"].replace('"', '\\"')
        return f'{{"role": "{message["role"]}", "content": "{content}"}}'

    def _get_uncached_input(self, chat):
        """Return the input for the device: text in 5.1.1, and messages in later versions."""
        if self.version == (5, 1):
            full_input = list(
                ChatTemplate(self.board.model.template).render_prompt([Message(**message) for message in chat])
            )
        else:
            full_input = [self._serialize_message(message) for message in chat]
        cached_length = len(self._history)
        if not (0 < cached_length < len(full_input) and full_input[:cached_length] == self._history):
            self.llm.clear_context()
            cached_length = 0
        uncached_input = (
            "".join(full_input[cached_length:])
            if self.version == (5, 1)
            else [json.loads(line) for line in full_input[cached_length:]]
        )
        self._history = full_input
        return uncached_input
