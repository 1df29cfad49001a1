"""The `hailo` backend on the fake `hailo_platform`, with a scripted model."""

import json
import sys
from contextlib import ExitStack, closing

import fake_hailo_platform
import pytest
from fake_models import ScriptedTokenModel

from hailo_lab import hailo_device
from hailo_lab.backends import Request, get_model_name, open_model
from hailo_lab.backends.hailort import HailoBackend
from hailo_lab.backends.protocol import TokenizerBusyError
from hailo_lab.errors import ModelError
from hailo_lab.events import Message
from hailo_lab.runtime import hefs
from hailo_lab.settings import load_settings
from hailo_lab.testing import CHATML

PREFIX = (Message("system", "Be brief. " * 100),)
HEF_DIRECTORY = "usr/local/hailo/resources/models/hailo10h"


@pytest.fixture(params=["5.1.1", "5.2.0"])
def board(request, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("HAILO_LAB_CACHE_DIR", str(tmp_path / "cache"))
    board = fake_hailo_platform.install_fake_platform(
        monkeypatch, tmp_path, request.param, model=ScriptedTokenModel(lambda user_text: user_text.upper())
    )
    yield board
    assert not board.has_overflowed and not board.devices and not board.llms


@pytest.fixture
def open_backend(board):
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(closing(HailoBackend("", load_settings(config))))


def make_messages(*texts, prefix=PREFIX):
    return (*prefix, *(Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)))


def generate_reply(backend, *texts, prefix=PREFIX, **options):
    *chunks, usage = backend.generate(Request(make_messages(*texts, prefix=prefix), prefix_message_count=1, **options))
    return "".join(chunks), usage


def test_second_turn_prefills_only_new_text_in_one_pass(board, open_backend):
    """The system message is not sent again, and the trace equals the device's context."""
    backend = open_backend()
    assert generate_reply(backend, "one two", opening="ONE")[0] == " TWO"
    passes, steps = board.pass_count, board.step_count
    text, usage = generate_reply(backend, "one two", "ONE TWO", "grün 💡")
    assert text == "GRÜN 💡"
    assert board.prompts[-1] == "\n<|im_start|>user\ngrün 💡<|im_end|>\n<|im_start|>assistant\n"
    assert board.llms[0].context == usage.prompt + "GRÜN 💡<|im_end|>"
    assert usage.prompt[usage.cached_chars :] == board.prompts[-1]
    assert (board.pass_count - passes, board.step_count - steps) == (1, usage.generated_tokens - 1)


@pytest.mark.parametrize(
    ("options", "answer"), [({"max_tokens": 1}, "A"), ({"max_tokens": 3}, "A\nB"), ({"stop": ("\n",)}, "A")]
)
def test_truncated_reply_is_terminated_without_a_context_reset(board, open_backend, options, answer):
    backend = open_backend()
    assert generate_reply(backend, "a\nb", **options)[0] == answer
    assert generate_reply(backend, "a\nb", answer, "c")[0] == "C"
    assert board.prompts[-1].startswith("<|im_end|>\n<|im_start|>user\nc") and not board.load_count


def test_end_token_at_max_tokens_finishes_with_stop(open_backend):
    text, usage = generate_reply(open_backend(), "a", max_tokens=2)
    assert (text, usage.finish) == ("A", "stop")


def test_prefill_continues_after_a_stop_sequence(board, open_backend):
    backend = open_backend()
    generate_reply(backend, "a\nb c", stop=("\n",))
    assert generate_reply(backend, "a\nb c", opening="A\nB")[0] == " C"
    assert board.prompts[-1] == "B"


def test_stop_sequence_inside_a_token_stops_and_later_text_is_discarded(board, open_backend):
    backend = open_backend()
    user_text = 'f("x")\n' + "junk " * 50
    text, usage = generate_reply(backend, user_text, stop=("\n",))
    assert text == 'F("X")' and usage.generated_tokens < 8
    generate_reply(backend, user_text, text, "next")
    assert "JUNK" not in board.llms[0].context


@pytest.mark.parametrize(("user_text", "loads"), [("a", 0), ("a\n", 0), ("a b c d e f g h", 1)])
def test_early_stop_keeps_the_context_if_the_model_ends_its_turn(board, open_backend, user_text, loads):
    backend = open_backend()
    text, usage = generate_reply(backend, user_text, stop_condition=lambda text: text == "A")
    assert text == "A" and usage.generated_tokens <= 3
    assert generate_reply(backend, user_text, "A", "z")[0] == "Z" and board.load_count == loads


@pytest.mark.parametrize("chunk_count", [1, 2, 3, 5])
def test_cancellation_discards_the_request_without_holding_the_gil(board, open_backend, chunk_count):
    backend = open_backend()
    with closing(backend.generate(Request(make_messages("long " * 30), prefix_message_count=1))) as answer:
        for _ in range(chunk_count):
            next(answer)
    text, usage = generate_reply(backend, "short")
    assert board.llms[0].context == usage.prompt + text + "<|im_end|>" and "long" not in usage.prompt
    assert board.max_gil_seconds < 0.01


@pytest.mark.parametrize(("load_seconds", "loads"), [(0.2, 3), (9, 1)])
def test_prefix_is_restored_by_the_faster_of_snapshot_and_prefill(board, open_backend, load_seconds, loads):
    board.load_seconds = load_seconds
    backend = open_backend()
    for word in ["a", "b", "c", "d"]:
        text, usage = generate_reply(backend, word)
        assert board.llms[0].context == f"{usage.prompt}{word.upper()}<|im_end|>" and text == word.upper()
    assert board.load_count == loads
    assert ("Be brief" in board.prompts[-1]) == (loads == 1) == (usage.cached_tokens == 0)


def test_snapshot_is_reused_until_the_prompt_or_the_hef_changes(board):
    def count_passes(prefix=PREFIX):
        before = board.pass_count
        with closing(HailoBackend("", load_settings())) as backend:
            assert generate_reply(backend, "a", prefix=prefix)[0] == "A"
        return board.pass_count - before

    other_prefix = (Message("system", "Be kind. " * 100),)
    assert [count_passes(prefix) for prefix in (PREFIX, PREFIX, other_prefix, PREFIX)] == [5, 1, 5, 1]
    hefs.find_hef("", load_settings().cache_dir)[1].write_bytes(b"\x01HEF, a newer one")
    assert count_passes() == 5


@pytest.mark.parametrize("fault", ["corrupt", "refused", "unwritable"])
def test_snapshot_error_is_a_cache_miss(board, open_backend, tmp_path, fault):
    if fault == "unwritable":
        (tmp_path / "cache").write_text("not a directory")
    backend = open_backend()
    generate_reply(backend, "a")
    for path in tmp_path.glob("cache/contexts/*") if fault == "corrupt" else ():
        path.write_bytes(path.read_bytes()[:-9])
    board.version = (*board.version, 1) if fault == "refused" else board.version
    text, usage = generate_reply(backend, "b")
    assert board.llms[0].context == usage.prompt + "B<|im_end|>" and text == "B" and not board.load_count


@pytest.mark.parametrize("reasoning", [False, True])
def test_chat_continues_when_the_template_rewrites_earlier_replies(board, open_backend, reasoning):
    """Qwen3's template adds an empty <think> block to the last reply only. Some HEFs then roll that reply back."""
    board.model.template = CHATML + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    board.has_reasoning_token = reasoning
    backend = open_backend()
    generate_reply(backend, "a")
    assert generate_reply(backend, "a", "A", "b")[0] == "B"
    assert "A<|im_end|>\n<|im_start|>user\nb" in board.llms[0].context
    assert board.load_count == reasoning


def test_context_never_overflows(board, open_backend):
    board.capacity = 400
    backend = open_backend()
    text, usage = generate_reply(backend, "go " * 59 + "go")
    assert usage.finish == "length" and usage.prompt_tokens + usage.generated_tokens == 400
    with pytest.raises(ModelError, match="context holds 400"):
        generate_reply(backend, "go " * 59 + "go", text, "more")
    assert generate_reply(backend, "a")[0] == "A"


@pytest.mark.parametrize(
    ("read_errors", "expected_message"),
    [([4] * 9, "stopped responding"), ([62], "stopped responding"), ([6], "invalid state"), ([55], "55")],
)
def test_device_error_is_translated_and_the_next_turn_works(board, open_backend, read_errors, expected_message):
    backend = open_backend(model_timeout=8)
    generate_reply(backend, "a")
    board.read_errors = list(read_errors)
    with pytest.raises(ModelError, match=f"Could not run the model: .*{expected_message}"):
        generate_reply(backend, "a", "A", "b")
    board.read_errors.clear()
    assert generate_reply(backend, "a", "A", "b")[0] == "B"
    assert board.llms[0].context.count("user\nb") == 1


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_stalled_device_never_blocks_with_the_gil_held(board, open_backend, is_cancelled):
    backend = open_backend(model_timeout=8)
    answer = backend.generate(Request(make_messages("a b c", prefix=())))
    assert "A" in answer
    board.read_errors = [4] * 100
    if is_cancelled:
        assert next(answer) == ""
        answer.close()
    else:
        with pytest.raises(ModelError, match="stopped responding"):
            list(answer)
    with pytest.raises(TokenizerBusyError):
        backend.count("a")
    with pytest.raises(ModelError, match="has not answered"):
        generate_reply(backend, "a")
    backend.close()
    with pytest.raises(ModelError, match="has not answered"):
        open_backend()
    board.read_errors.clear()
    assert generate_reply(open_backend(), "b")[0] == "B"
    assert board.max_gil_seconds < 0.01


def test_the_function_calling_hef_loads_with_its_adapter(board):
    name = "Qwen2-1.5B-Instruct-Function-Calling-v1"
    fake_hailo_platform.write_hef(hailo_device.ROOT / HEF_DIRECTORY / f"{name}.hef")
    with closing(HailoBackend(name, load_settings())) as backend:
        assert generate_reply(backend, "a")[0] == "A"


def test_count_during_generation_is_an_uncached_estimate(board):
    with closing(open_model("hailo", load_settings())) as model:
        with closing(model.backend.generate(Request(make_messages("a b c")))) as answer:
            next(answer)
            assert model.count("unusually lengthy") > 2
        assert (model.count("unusually lengthy"), model.count(""), model.count("\ud83d")) == (2, 0, 1)


def test_reopening_the_model_applies_the_new_timeout(board):
    with (
        closing(open_model("hailo", load_settings(model_timeout=0.5))) as first,
        closing(open_model("hailo", load_settings(model_timeout=600))) as second,
    ):
        board.read_errors = [4] * 9
        assert first is second and generate_reply(second.backend, "a", prefix=())[0] == "A"


def test_reopening_shares_the_model_and_a_second_model_is_rejected(board):
    settings = load_settings()
    assert get_model_name(settings) == "hailo"
    with closing(open_model(None, settings)) as first, closing(open_model("hailo", settings)) as second:
        assert first is second and len(board.llms) == 1
        with pytest.raises(ModelError, match="one language model at a time"):
            open_model("hailo:Qwen2.5-1.5B-Instruct", settings)
        with hailo_device.open_device() as device:
            assert board.devices == [device]
        assert board.devices == [device]


@pytest.mark.parametrize("group", ["UNIQUE", "SHARED", "hailo_lab_0"])
def test_busy_device_error_explains_how_to_release_it(board, open_backend, group):
    vdevice = sys.modules["hailo_platform"].VDevice
    params = vdevice.create_params()
    params.group_id = group
    with vdevice(params), pytest.raises(ModelError, match=r"device is busy.*lab\.close\(\).*stop hailo-ollama"):
        open_backend()
    assert generate_reply(open_backend(), "a")[0] == "A"


def test_corrupt_hef_raises_and_releases_the_device(board, open_backend):
    hefs.find_hef("", load_settings().cache_dir)[1].write_text("<html>Not found</html>")
    with pytest.raises(ModelError, match=r"Could not load Qwen2.5-1.5B-Instruct: the HEF is damaged.*status 26"):
        open_backend()


def test_hefs_are_found_in_both_stores(board, tmp_path):
    root = hailo_device.ROOT
    for name in ["yolov8m", "Llama3.2-1B-Instruct", "Qwen2-VL-2B-Instruct", "Qwen2.5-Coder-1.5B-Instruct"]:
        fake_hailo_platform.write_hef(root / HEF_DIRECTORY / f"{name}.hef")
    for name in ["qwen2.5-instruct", "qwen2"]:
        manifest = root / f"usr/share/hailo-ollama/models/manifests/{name}/1.5b/manifest.json"
        manifest.parent.mkdir(parents=True)
        manifest.write_text(json.dumps({"hef_h10h": name}))
    blob = fake_hailo_platform.write_hef(tmp_path / ".local/share/hailo-ollama/models/blob/sha256_qwen2.5-instruct")
    names = ["Qwen2.5-1.5B-Instruct", "qwen2.5-instruct:1.5b", "Qwen2.5-Coder-1.5B-Instruct", "Llama3.2-1B-Instruct"]
    assert list(hefs.list_hefs(tmp_path)) == names
    assert hefs.find_hef("llama3.2-1b-instruct.hef", tmp_path)[0] == names[3]
    assert hefs.find_hef(names[1], tmp_path)[1] == hefs.find_hef(str(blob), tmp_path)[1] == blob
    assert hefs.find_hef("", tmp_path, speech=True)[0] == "Whisper-Base"
    for target in ["phi", "qwen2:7b", "qwen/../missing.hef"]:
        with pytest.raises(ModelError, match=rf"no HEF {target}.*{names[3]}.*a name that Hailo publishes"):
            hefs.find_hef(target, tmp_path)


def test_hefs_are_found_in_the_store_of_hailo_ollama_5_5(board, tmp_path):
    manifest = hailo_device.ROOT / "usr/local/share/hailo-ollama/models/manifests/qwen3/4b/manifest.json"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"hef_filename": "Qwen3-4B-Instruct-2507.hef"}))
    blob = fake_hailo_platform.write_hef(tmp_path / ".local/share/hailo-ollama/models/blob/Qwen3-4B-Instruct-2507.hef")
    assert hefs.find_hef("qwen3:4b", tmp_path) == ("qwen3:4b", blob, "")


@pytest.mark.parametrize(("device_id", "is_present"), [("0x45c4", True), ("0x2864", False)])
def test_only_a_hailo_10h_counts_as_a_device(monkeypatch, tmp_path, device_id, is_present):
    pci_device = tmp_path / "sys/bus/pci/devices/0001-01"
    pci_device.mkdir(parents=True)
    (pci_device / "vendor").write_text("0x1e60\n")
    (pci_device / "device").write_text(f"{device_id}\n")
    monkeypatch.setattr(hailo_device, "ROOT", tmp_path)
    assert hailo_device.device_present() is is_present


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("raise ImportError('libhailort.so.4.20.0: cannot open')", "installed but mismatched"),
        ("import hailo_platform._pyhailort", "installed but mismatched"),
        ("__version__ = '4.20.0'", "4.20.0 is too old"),
        (None, "--system-site-packages"),
        (None, "apt install hailo-h10-all"),
    ],
)
def test_unusable_runtime_error_gives_the_fix(monkeypatch, tmp_path, source, expected_message):
    monkeypatch.setattr(hailo_device, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    if source or expected_message == "--system-site-packages":
        package = tmp_path / ("" if source else "usr/lib/python3/dist-packages") / "hailo_platform"
        package.mkdir(parents=True)
        (package / "__init__.py").write_text(source or "")
    try:
        assert expected_message in hailo_device.check_runtime().error_message
        with pytest.raises(ModelError, match=expected_message):
            HailoBackend("", load_settings())
    finally:
        sys.modules.pop("hailo_platform", None)
