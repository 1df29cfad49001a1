"""A strict fake of `hailo_platform`, written from HailoRT's source.

It rejects what HailoRT rejects, and fails an assertion where HailoRT's behavior is undefined. Its simulated clock
uses Hailo's published timings.
"""

import codecs
import enum
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from fake_models import ScriptedTokenModel

from hailo_lab import hailo_device
from hailo_lab.backends import hailo_context
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.events import Message

# Qwen2.5-1.5B-Instruct in docs/MODELS.rst of hailo_model_zoo_genai 5.1.1. Its time to first token is taken as a pass.
PASS_TOKENS, PASS_SECONDS, STEP_SECONDS = 96, 0.37, 1 / 6.95

Status = enum.Enum("Status", "GENERATING MAX_TOKENS_REACHED LOGICAL_END_OF_GENERATION ABORTED")
Speech2TextTask = enum.Enum("Speech2TextTask", "TRANSCRIBE TRANSLATE")


class HailoRTStatusException(Exception):  # Private in the real package, and unrelated to the public classes.
    pass


class HailoRTException(Exception):
    pass


_EXCEPTIONS_BY_STATUS = {
    status: type(name, (HailoRTException,), {})
    for status, name in [
        (2, "HailoRTInvalidArgumentException"),
        (4, "HailoRTTimeout"),
        (6, "HailoRTInvalidOperationException"),
        (26, "HailoRTInvalidHEFException"),
        (62, "HailoCommunicationClosedException"),
    ]
}


def raise_status(status):
    error = (
        _EXCEPTIONS_BY_STATUS[status]("See hailort.log")
        if status in _EXCEPTIONS_BY_STATUS
        else HailoRTException(f"failed with error: {status}")
    )
    raise error from HailoRTStatusException(str(status))


@dataclass
class Board:
    """One simulated device. The first group of fields is its configuration, and the second records its use."""

    version: tuple = (5, 1, 1)
    model: object = field(default_factory=ScriptedTokenModel)
    capacity: int = 2048
    pass_seconds: float = PASS_SECONDS
    has_reasoning_token: bool = False  # The HEF names a reasoning-start token.
    load_seconds: float = 0.0  # To load a snapshot. Hailo publishes no figure.
    read_errors: list = field(default_factory=list)  # Statuses for the next reads to fail with.
    transcript: str = "Hello."

    pass_count: int = 0
    step_count: int = 0
    load_count: int = 0
    seconds: float = 0.0
    max_gil_seconds: float = 0.0  # The longest wait for tokens with the GIL held.
    prompts: list = field(default_factory=list)
    transcription_requests: list = field(default_factory=list)
    has_overflowed: bool = False
    devices: list = field(default_factory=list)
    llms: list = field(default_factory=list)

    def record_evaluation(self, token_count):
        """Count the evaluation of `token_count` tokens and return its duration in seconds."""
        passes = 0 if token_count == 1 else -(-token_count // PASS_TOKENS)
        self.pass_count, self.step_count = self.pass_count + passes, self.step_count + (not passes)
        duration = passes * self.pass_seconds or STEP_SECONDS
        self.seconds += duration
        return duration


class _ReleaseOnExit:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()


class VDevice(_ReleaseOnExit):
    board: Board

    def __init__(self, params=None, *, device_ids=None):
        self.group = params.group_id if params else "UNIQUE"
        if any(self.group == "UNIQUE" or other.group != self.group for other in self.board.devices):
            raise_status(74)
        self.board.devices.append(self)

    @staticmethod
    def create_params():
        return SimpleNamespace(group_id="UNIQUE")

    def release(self):
        assert not any(llm.device is self for llm in self.board.llms), "The device was released before its model."
        self.board.devices.remove(self)


def _check_hef(device, path):
    assert device in device.board.devices, "The device was released."
    if not isinstance(path, str):
        raise TypeError("incompatible function arguments")
    if not Path(path).is_file():
        raise HailoRTStatusException("13")
    if not Path(path).read_bytes().startswith(b"\x01HEF"):
        raise HailoRTStatusException("26")


class LLM(_ReleaseOnExit):
    """HailoRT 5.1.1. `cache` and `pending` together are the context."""

    def __init__(self, vdevice, model_path, lora_name="", optimize_memory_on_device=False):
        _check_hef(vdevice, model_path)
        if lora_name != ("huggingface_lora_adapter" if b"Function-Calling" in Path(model_path).read_bytes() else ""):
            raise HailoRTStatusException("8")
        self.device, self.board, self.model = vdevice, vdevice.board, vdevice.board.model
        assert not self.board.llms or self.board.version >= (5, 2), "5.1.1 has no guard against a second model."
        if self.board.llms:
            raise HailoRTStatusException("6")
        self.board.llms.append(self)
        self._hef = Path(model_path).read_bytes().hex()
        self.completion = None
        self.set_stop_tokens(list(self.model.end_tokens))
        self.set_generation_recovery_sequence(self.model.end_tokens[0])
        self.clear_context()

    def _assert_idle(self):
        assert self in self.board.llms, "The model was released."
        assert not self.completion, "The model was used before its completion was released."

    @property
    def context(self):
        return self.decode_tokens(self.cache + self.pending)

    def decode_tokens(self, tokens):
        return b"".join(map(self.model.decode_token, tokens)).decode(errors="replace")

    def generate(self, prompt, temperature=None, top_p=None, top_k=None, frequency_penalty=None,
                 max_generated_tokens=None, do_sample=None, seed=None):  # fmt: skip
        self._assert_idle()
        arguments = [temperature, top_p, top_k, frequency_penalty, max_generated_tokens, do_sample]
        defaults = [0.7, 0.8, 20, 1.1, 1024, True]
        temperature, top_p, top_k, penalty, limit, sample = (
            default if argument is None else argument for argument, default in zip(arguments, defaults, strict=True)
        )
        if temperature <= 0 or not 0 <= top_p <= 1 or top_k < 1 or not penalty or not prompt:
            raise_status(2)
        if not limit and self.board.version < (5, 2):
            raise_status(2)
        prompt = prompt if isinstance(prompt, str) else self._render(prompt)
        random = np.random.default_rng(None if seed in (None, 2**32 - 1) else seed)

        def sample_token(logits):
            for token in self.history:
                logits[token] *= 1 / penalty if logits[token] > 0 else penalty
            best = np.argpartition(logits, -top_k)[-top_k:]
            return int(best[np.argmax(logits[best] / temperature + sample * random.gumbel(size=top_k))])

        tokens = self.pending + self.tokenize(prompt)
        if not limit and len(tokens) == 1:
            raise_status(8)
        self.board.prompts.append(prompt)
        self.completion = Completion(self, tokens, limit, sample_token)
        return self.completion

    def generate_all(self, prompt, timeout_ms=600000, **options):
        with self.generate(prompt, **options) as completion:
            return completion.read_all(timeout_ms)

    def _render(self, chat):
        messages = [Message(message["role"], message["content"]) for message in chat]
        template, is_first_turn, self._is_first_turn = ChatTemplate(self.model.template), self._is_first_turn, False
        if is_first_turn:
            return template.render_prompt(messages)
        if self.board.version >= (5, 2) and any(message.role == "system" for message in messages):
            raise_status(6)
        return template.render_prompt([Message("system", "\0"), *messages]).partition("\0<|im_end|>\n")[2]

    def tokenize(self, text):
        self._assert_idle()
        return self.model.tokenize(text.encode().decode())

    def get_context_usage_size(self):
        self._assert_idle()
        return len(self.cache) + len(self.pending)

    def max_context_capacity(self):
        return self.board.capacity

    def clear_context(self):
        self._assert_idle()
        self.cache, self.pending, self.history, self._is_first_turn = [], [], set(), True

    def prompt_template(self):
        return self.model.template

    def save_context(self):
        self._assert_idle()
        self.model.save_snapshot(self.cache)
        return json.dumps([self._hef, self.board.version, self.cache, self.pending, list(self.history)]).encode()

    def load_context(self, context_data):
        self._assert_idle()
        header = json.dumps([self._hef, self.board.version])[:-1].encode()
        if not context_data.startswith(header) or not context_data.endswith(b"]]"):
            raise_status(2)
        _, _, self.cache, self.pending, history = json.loads(context_data)
        self.history = set(history)
        self.board.load_count += 1
        self.board.seconds += self.board.load_seconds

    def get_stop_tokens(self):
        return [self.decode_tokens(stop) for stop in self.stops]

    def set_stop_tokens(self, stop_tokens):
        self.stops = [self.tokenize(stop) for stop in stop_tokens if stop]

    def get_generation_recovery_sequence(self):
        return self.decode_tokens(self.recovery)

    def set_generation_recovery_sequence(self, sequence):
        self.recovery = self.tokenize(sequence)

    def release(self):
        self._assert_idle()
        self.board.llms.remove(self)


class LLM52(LLM):
    """HailoRT 5.2.0 and later, where `tools` is the second parameter."""

    def generate(self, prompt, tools=None, *rest, **options):
        if tools is not None and (isinstance(prompt, str) or not isinstance(tools, list)):
            raise TypeError("incompatible function arguments")
        if tools and not self._is_first_turn:
            raise_status(6)
        return super().generate(prompt, *rest, **options)


class Completion(_ReleaseOnExit):
    def __init__(self, llm, tokens, limit, sample_token):
        self._llm, self._board, self._status = llm, llm.board, Status.GENERATING
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        start, end = llm.model.tokenize("<think>")[0], llm.model.tokenize("</think>")[0]
        self._reasoning_span = None
        if llm.board.has_reasoning_token and start in tokens:
            self._reasoning_span = len(llm.cache) + tokens.index(start), end
            tokens.remove(start)
        llm.pending = tokens
        self._tokens = self._generate(limit, sample_token)
        self._next_result, self._wait_seconds = None, 0.0
        if not limit:
            self._record_gil_time(self._evaluate_pending())
            self._status = Status.MAX_TOKENS_REACHED

    def _record_gil_time(self, seconds):
        self._board.max_gil_seconds = max(self._board.max_gil_seconds, seconds)

    def _evaluate_pending(self):
        llm = self._llm
        duration = self._board.record_evaluation(len(llm.pending))
        llm.cache, llm.pending = llm.cache + llm.pending, []
        self._board.has_overflowed |= len(llm.cache) > self._board.capacity
        return duration

    def _generate(self, limit, sample_token):
        llm, generated, status = self._llm, [], Status.GENERATING
        while status == Status.GENERATING:
            self._wait_seconds = self._evaluate_pending()
            token = llm.model.generate_token(llm.cache[-self._board.capacity :], sample_token)  # The cache is a ring.
            generated.append(token)
            llm.pending, llm.history = [token], llm.history | {token}
            if len(generated) >= limit:
                status = Status.MAX_TOKENS_REACHED
            elif any(len(stop) <= 50 and generated[-len(stop) :] == stop for stop in llm.stops):
                status = Status.LOGICAL_END_OF_GENERATION
            else:
                yield token, status
        last = [token, *(llm.recovery if status == Status.MAX_TOKENS_REACHED else [])]
        llm.pending = last
        if self._reasoning_span:
            start_index, end = self._reasoning_span
            llm.cache, llm.pending = (
                llm.cache[:start_index],
                (generated[generated.index(end) + 1 : -1] if end in generated else []) + last,
            )
        yield from ((token, Status.GENERATING) for token in last[:-1])
        yield last[-1], status

    @property
    def generation_status(self):
        return self._status  # AttributeError once released, as in the real class.

    def read(self, timeout_ms=10000):
        if self.generation_status != Status.GENERATING:
            raise_status(6)
        if self._board.read_errors:
            self._board.seconds += 1
            raise_status(self._board.read_errors.pop(0))
        self._next_result = self._next_result or next(self._tokens)
        wait, self._wait_seconds = self._wait_seconds, 0.0
        self._record_gil_time(min(wait, timeout_ms / 1000))
        if wait > STEP_SECONDS and wait > timeout_ms / 1000:  # One timeout for each prefill keeps tests quick.
            raise_status(4)
        (token, self._status), self._next_result = self._next_result, None
        return self._decode(self._llm.model.decode_token(token))

    def __iter__(self):
        while self.generation_status == Status.GENERATING:
            yield self.read()

    def read_all(self, timeout_ms=10000):
        return "".join(self)

    def release(self):
        if self._status == Status.GENERATING:
            self._record_gil_time(
                self._board.read_errors.count(4)
            )  # It joins the reader thread, which waits for the device.
            # Tokens that were generated but not read stay in the context.
            unread_statuses = [status for _, (_, status) in zip(range(2), self._tokens, strict=False)]
            self._record_gil_time(self._wait_seconds if self._wait_seconds > STEP_SECONDS else 0)
            if unread_statuses[-1:] == [Status.GENERATING]:
                self._llm.pending += self._llm.recovery
        del self._status
        self._llm.completion = None


class Speech2Text(_ReleaseOnExit):
    def __init__(self, vdevice, model_path):
        _check_hef(vdevice, model_path)
        self._board = vdevice.board

    def generate_all_text(self, audio_data, *, task=Speech2TextTask.TRANSCRIBE, language="en", timeout_ms=10000):
        if audio_data.ndim != 1 or audio_data.dtype != np.float32:
            raise ValueError("audio_data must be a 1-D float32 array")
        assert audio_data.flags.c_contiguous and np.all(np.abs(audio_data) <= 1) and len(language) == 2
        if not audio_data.size:
            raise_status(2)
        self._board.transcription_requests.append((audio_data.copy(), language))
        return self._board.transcript

    def release(self):
        del self._board


def create_modules(board):
    """Return the fake modules `hailo_platform` and `hailo_platform.genai` for `board`."""
    platform, genai = ModuleType("hailo_platform"), ModuleType("hailo_platform.genai")
    genai.VDevice = platform.VDevice = type("VDevice", (VDevice,), {"board": board})
    genai.LLM = LLM52 if board.version >= (5, 2) else LLM
    genai.Speech2Text, genai.Speech2TextTask = Speech2Text, Speech2TextTask
    platform.genai, platform.HailoRTException = genai, HailoRTException
    platform.__version__ = ".".join(map(str, board.version))
    return platform, genai


def write_hef(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x01HEF" + path.name.encode())
    return path


def install_fake_platform(
    monkeypatch, directory, version="5.1.1", hefs=("Qwen2.5-1.5B-Instruct", "Whisper-Base"), **settings
):
    """Simulate a Pi with a Hailo-10H, HailoRT and `hefs`, and return its `Board`, which `settings` configure."""
    board = Board(tuple(map(int, version.split("."))), **settings)
    for module in create_modules(board):
        monkeypatch.setitem(sys.modules, module.__name__, module)
    root = directory / "pi"
    (root / "dev").mkdir(parents=True, exist_ok=True)
    (root / "dev/h1x-0").touch()
    for name in hefs:
        write_hef(root / f"usr/local/hailo/resources/models/hailo10h/{name}.hef")
    monkeypatch.setattr(hailo_device, "ROOT", root)
    monkeypatch.setattr("hailo_lab.runtime.hefs.BASE_URL", "")  # A download fails unless the test starts a server.
    monkeypatch.setattr(hailo_context, "monotonic", lambda: board.seconds)
    return board
