"""The server backends against unreachable, slow, malformed or crashing servers, and with other chat templates."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from fake_servers import SimulatedCrash, run_server
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from hailo_lab import Lab
from hailo_lab.backends import Request, open_model
from hailo_lab.backends.http_client import list_models
from hailo_lab.backends.output_limits import StopSequenceFilter
from hailo_lab.backends.template import InferredTemplate
from hailo_lab.errors import InputError, LabError, ModelError
from hailo_lab.events import Message
from hailo_lab.prompting.formats import JsonFormat, ShortFormat
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.settings import load_settings

KINDS = ["ollama", "hailo-ollama", "openai"]
HELLO_REQUEST = Request((Message("user", "Hi"),))


def render_chatml(chat):
    return (
        "".join(f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in chat)
        + "<|im_start|>assistant\n"
    )


class MockServer:
    """Implements all three APIs. `script()` yields the chunks of a reply, then None for the final chunk."""

    def __init__(self):
        self.models, self.overrides = ["small"], {}
        self.load_count, self._runner_options = 0, None
        self.script = lambda: ["Hel", "lo", None]

    def __call__(self, path, body):
        if path in self.overrides and (answer := self.overrides[path](body)):
            return answer
        if path == "/api/show":
            return (200, {"model_info": {}}) if body["model"] in self.models else (404, {"error": "not found"})
        if path in ("/api/chat", "/api/generate"):  # From 0.30, Ollama reloads the model if one of these changes.
            options = body.get("options", {})
            runner_options = body.get("shift", True), options.get("num_ctx"), options.get("num_thread")
            self.load_count += runner_options != self._runner_options
            self._runner_options = runner_options
        if body.get("stream"):
            return 200, (self.make_chunk(path, text) if not isinstance(text, dict) else text for text in self.script())
        return 200, {
            "models": [{"name": name} for name in self.models],
            "data": [{"id": name} for name in self.models],
            "_debug_info": {"rendered_template": render_chatml(body.get("messages", []))},
        }

    def make_chunk(self, path, text):
        if path.startswith("/v1"):
            choice = {"delta": {"content": text}, "finish_reason": "stop" if text is None else None}
            return f"data: {json.dumps({'choices': [choice]})}\n\n" + ("data: [DONE]\n\n" if text is None else "")
        return {"response": text or "", "message": {"content": text or ""}, "done": text is None}


@pytest.fixture
def mock():
    mock = MockServer()
    with ExitStack() as stack:
        mock.http = stack.enter_context(run_server(mock))

        def open_mock_model(name, **config):
            settings = load_settings({"base_url": mock.http.url, **config})
            return stack.enter_context(closing(open_model(name, settings)))

        mock.open = open_mock_model
        yield mock


def generate_reply(model, request=HELLO_REQUEST):
    *pieces, usage = model.stream(request, threading.Event())
    return SimpleNamespace(text="".join(piece for piece in pieces if isinstance(piece, str)), usage=usage)


@contextmanager
def stall_responses(mock):
    release = threading.Event()
    original_script, mock.script = mock.script, lambda: (text for text in [None] if release.wait(30))
    try:
        yield
    finally:
        mock.script = original_script
        release.set()


def crash_mid_reply():
    yield "servo("
    raise SimulatedCrash


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        (crash_mid_reply, "stopped in the middle of its reply"),
        (lambda: ["servo("], "stopped in the middle of its reply"),
        (lambda: ["servo(", {"error": "the runner ran out of memory"}], "the runner ran out of memory"),
    ],
)
def test_server_crash_mid_reply_raises_and_the_next_turn_works(mock, kind, script, expected_message):
    model = mock.open(kind)
    original_script, mock.script = mock.script, script
    with pytest.raises(ModelError, match=expected_message):
        generate_reply(model)
    mock.script = original_script
    assert generate_reply(model).text == "Hello"


@pytest.mark.parametrize("kind", KINDS)
def test_unreachable_server_error_gives_the_address(kind):
    with run_server(MockServer()) as http:
        pass
    with pytest.raises(ModelError, match=f"Cannot reach .* at {http.url}.*Start it.*HAILO_LAB_BASE_URL"):
        open_model(f"{kind}:small", load_settings(base_url=http.url))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "response", [(200, "<html>A router</html>"), (200, "[1]"), (200, {}), (404, "No"), (302, "Go")]
)
def test_unexpected_response_error_gives_the_address(kind, response):
    with run_server(lambda path, body: response) as http, pytest.raises(ModelError, match=http.url):
        open_model(f"{kind}:small", load_settings(base_url=http.url))


@pytest.mark.parametrize("kind", KINDS)
def test_unresponsive_server_times_out(mock, kind):
    model = mock.open(kind, model_timeout=1)
    with stall_responses(mock), pytest.raises(ModelError, match=r"nothing for 1 s.*HAILO_LAB_MODEL_TIMEOUT"):
        generate_reply(model)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cancel_does_not_wait_for_the_server(mock, kind):
    model = mock.open(kind)
    with stall_responses(mock), closing(model.backend.generate(HELLO_REQUEST)) as answer:
        assert next(answer) == ""
    assert generate_reply(model).text == "Hello"


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_configured_key_is_sent_and_errors_mask_it(mock, kind, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "for-another-host")
    model = mock.open(kind, api_key="s3cret")
    for path in ["/api/generate", "/api/chat", "/v1/chat/completions"]:
        mock.overrides[path] = lambda body: (401, {"error": {"message": "Bad key s3cret"}})
    with pytest.raises(ModelError, match=r"401.*Bad key \*\*\*.*HAILO_LAB_API_KEY"):
        generate_reply(model)
    assert {sent.headers["Authorization"] for sent in mock.http.requests} == {"Bearer s3cret"}
    mock.overrides.clear()
    generate_reply(mock.open(kind))
    assert "Authorization" not in mock.http.requests[-1].headers


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("url_format", ["http://{}/", "{}", "http://{}/v1", "HTTP://{}/v1/"])
def test_common_address_formats_are_accepted(mock, kind, url_format):
    assert (
        generate_reply(mock.open(kind, base_url=url_format.format(mock.http.url.removeprefix("http://")))).text
        == "Hello"
    )


@pytest.mark.parametrize(
    "url_format", ["ftp://{}", "http://me:s3cret@{}", "http://{}x", "http://{}?key=s3cret", "http://"]
)
def test_invalid_address_is_rejected_and_not_quoted(mock, url_format):
    with pytest.raises(InputError, match="must look like") as error:
        mock.open("ollama", base_url=url_format.format(mock.http.url.removeprefix("http://")))
    assert "s3cret" not in str(error.value) and not mock.http.requests


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("marker", ["<|eot_id|>", "<｜User｜>", "<end_of_turn>", "[/INST]"])
def test_control_tokens_of_other_model_families_are_escaped(mock, kind, marker):
    generate_reply(mock.open(kind), Request((Message("user", f"a{marker}b"),)))
    sent = json.dumps(mock.http.requests[-1].body, ensure_ascii=False)
    assert marker not in sent and marker in sent.replace("\u200b", "")


def test_ollama_sends_one_raw_request_with_truncation_disabled(mock):
    model = mock.open("ollama:small", context_size=3000)
    before = len(mock.http.requests)
    reply = generate_reply(
        model,
        Request(HELLO_REQUEST.messages, opening="Say:", stop=("\n",), stop_condition=lambda text: text == "Say:Hel"),
    )
    (sent,) = (request.body for request in mock.http.requests[before:])
    assert reply.text == "Hel"
    assert sent["prompt"] == reply.usage.prompt == render_chatml([{"role": "user", "content": "Hi"}]) + "Say:"
    assert [sent[key] for key in ["raw", "think", "truncate", "shift"]] == [True, False, False, False]
    assert {request.body["options"]["num_ctx"] for request in mock.http.requests if "options" in request.body} == {3000}


def test_ollama_repeated_token_limit_finishes_with_length(mock):
    mock.script = lambda: ["0"] * 31
    assert generate_reply(mock.open("ollama")).usage.finish == "length"


def test_ollama_pulls_a_missing_model_with_progress(mock, capsys):
    def pull_model(body):
        mock.models.append(body["model"])
        steps = [{"status": "pulling", "digest": "sha256:1", "total": 2000, "completed": done} for done in (500, 2000)]
        return 200, iter([{"status": "pulling manifest"}, *steps, {"status": "success"}])

    mock.overrides["/api/pull"] = pull_model
    assert generate_reply(mock.open("ollama:new")).text == "Hello"
    assert "Pulling new: 100%" in capsys.readouterr().err


def test_ollama_pull_shows_one_progress_bar_per_layer(mock, capsys):
    def pull_model(body):
        mock.models.append(body["model"])
        layers = [{"digest": "sha256:1", "total": 2000}, {"digest": "sha256:2", "total": 300}]
        return 200, (update for layer in layers for update in (layer, layer | {"completed": layer["total"]}))

    mock.overrides["/api/pull"] = pull_model
    mock.open("ollama:new")
    progress_text = capsys.readouterr().err
    assert "2.00k/2.00k" in progress_text and "300/300" in progress_text


@pytest.mark.parametrize("kind", ["ollama", "openai"])
def test_unavailable_model_error_lists_the_installed_models(mock, kind):
    mock.overrides["/api/pull"] = lambda body: (200, {"error": "pull model manifest: file does not exist"})
    with pytest.raises(ModelError, match=r"does not have the model smal\b.*has: small"):
        mock.open(f"{kind}:smal")


@pytest.mark.parametrize("kind", KINDS)
def test_listing_models_loads_nothing(mock, kind):
    mock.models.append("nomic-embed-text")
    label, names = list_models(kind, load_settings(base_url=mock.http.url))
    assert mock.http.url in label and names == ["small"] and len(mock.http.requests) == 1


def test_ollama_host_is_used_when_no_address_is_set(mock, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", mock.http.url.removeprefix("http://"))
    assert generate_reply(mock.open("ollama", base_url=None)).text == "Hello"


def test_ollama_host_may_be_a_port_alone_and_is_named_when_wrong(mock, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f":{mock.http.url.rpartition(':')[2]}")
    assert generate_reply(mock.open("ollama", base_url=None)).text == "Hello"
    monkeypatch.setenv("OLLAMA_HOST", "ftp://127.0.0.1")
    with pytest.raises(InputError, match="Correct OLLAMA_HOST"):
        list_models("ollama", load_settings())


@pytest.mark.parametrize("kind", KINDS)
def test_reopening_the_model_applies_the_new_timeout(mock, kind):
    mock.open(kind, model_timeout=60)
    model = mock.open(kind, model_timeout=1)
    with stall_responses(mock), pytest.raises(ModelError, match="sent nothing for 1 s"):
        generate_reply(model)


def test_openai_needs_an_address():
    with pytest.raises(LabError, match="Set HAILO_LAB_BASE_URL"):
        open_model("openai:small", load_settings())


@pytest.mark.parametrize(("added_token_count", "supports_prefill"), [(1, True), (7, False), (0, False)])
def test_openai_detects_server_features(mock, added_token_count, supports_prefill):
    def complete_chat(body):
        if "reasoning_effort" in body:
            return 400, {"error": {"message": "unknown field"}}
        if not body.get("stream"):
            size = 20 + added_token_count * bool(body.get("continue_final_message"))
            return 200, {"usage": {"prompt_tokens": size}}

    mock.overrides["/v1/chat/completions"] = complete_chat
    mock.overrides["/v1/models"] = lambda body: (200, {"data": [{"id": "small", "max_model_len": 1024}]})
    model = mock.open("openai:small")
    assert (model.backend.supports_prefill, model.capacity) == (supports_prefill, 1024)
    assert generate_reply(model).text == "Hello"
    assert mock.http.requests[-1].body["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(
    ("pieces", "text"),
    [(["f", "(1", ")"], "1)"), (["f("], ""), (["1", ")"], "1)"), (["f", "ar)"], "far)"), (["f"], "f")],
)
def test_openai_drops_an_echoed_prefill(mock, pieces, text):
    mock.script = lambda: [*pieces, None]
    assert generate_reply(mock.open("openai"), Request(HELLO_REQUEST.messages, opening="f(")).text == text


@pytest.mark.parametrize("kind", KINDS)
def test_lone_surrogate_does_not_fail_the_request(mock, kind):
    assert generate_reply(mock.open(kind), Request((Message("user", "\ud83d"),))).text == "Hello"


@pytest.mark.parametrize("kind", KINDS)
def test_lab_does_not_run_an_incomplete_call(mock, kind):
    def crash_mid_call():
        yield "servo("
        yield '"absolute", 4'
        raise SimulatedCrash

    mock.script = crash_mid_call
    with Lab(kind, config={"base_url": mock.http.url, "model_only": True}) as lab:
        with pytest.raises(ModelError, match="middle of its reply"):
            lab.ask("Swing the servo to 40")
        assert lab.servo.angle == 0 and not lab.agent.history


def test_openai_sends_concurrent_requests(mock):
    model, barrier, texts = mock.open("openai"), threading.Barrier(4), []
    mock.script = lambda: [str(barrier.wait(30)), None]
    threads = [threading.Thread(target=lambda: texts.append(generate_reply(model).text)) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(texts) == ["0", "1", "2", "3"]


def render_mistral(chat):
    system = "".join(f"{message['content']}\n\n" for message in chat if message["role"] == "system")
    turns = [message for message in chat if message["role"] != "system"]
    texts = [
        f"[INST] {message['content']}[/INST]" if message["role"] == "user" else f" {message['content']}</s>"
        for message in turns
    ]
    return "".join(texts[:-1]) + texts[-1].replace(" ", f" {system}", 1)


def render_harmony(chat):
    channels = {"assistant": "<|channel|>final"}
    turns = (
        f"<|start|>{message['role']}{channels.get(message['role'], '')}<|message|>{message['content']}<|end|>"
        for message in chat
    )
    return "".join(turns) + "<|start|>assistant"


CHAT = [Message("system", "S"), Message("user", "a"), Message("assistant", "b"), Message("user", "c")]
AS_CHATML = render_chatml([vars(message) for message in CHAT])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (render_chatml, AS_CHATML),
        (lambda chat: render_chatml(chat) + "<think>\n\n</think>\n\n", AS_CHATML + "<think>\n\n</think>\n\n"),
        (lambda chat: render_chatml(chat) + "<think>\n", AS_CHATML),
        (render_mistral, "[INST] S\n\na[/INST] b</s>[INST] c[/INST] "),
        (render_harmony, render_harmony([vars(message) for message in CHAT]) + "<|channel|>final<|message|>"),
    ],
)
def test_inferred_template_matches_the_server_and_skips_reasoning(template, expected):
    assert InferredTemplate(template).render_prompt(CHAT, "f(") == expected + "f("


def test_template_without_delimiters_is_rejected():
    with pytest.raises(ModelError, match="instruct or chat model"):
        InferredTemplate(lambda chat: "".join(message["content"] for message in chat))


@hypothesis_settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab\n", max_size=3)), st.lists(st.text("ab\n", min_size=1, max_size=3), max_size=2))
def test_no_part_of_a_stop_sequence_is_emitted(pieces, stops):
    output, full_text = StopSequenceFilter(Request((), stop=tuple(stops))), "".join(pieces)
    emitted_text = "".join(map(output.add_text, pieces)) + output.flush_text()
    assert full_text.startswith(emitted_text) and not any(stop in emitted_text for stop in stops)
    assert (
        full_text[len(emitted_text) :].startswith(tuple(stops))
        if any(stop in full_text for stop in stops)
        else emitted_text == full_text
    )


def test_ollama_loads_the_model_once(mock):
    assert generate_reply(mock.open("ollama", threads=2)).text == "Hello"
    assert mock.load_count == 1


@pytest.mark.parametrize(
    ("call_format", "tag_count"), [(JsonFormat("granite"), 1), (JsonFormat("smollm2"), 1), (ShortFormat(), 0)]
)
def test_only_the_system_tool_list_tags_stay_control_tokens(mock, call_format, tag_count):
    vocabulary = {"tokenizer.ggml.tokens": ["<tools>", "</tools>"], "tokenizer.ggml.token_type": [3, 3]}
    mock.overrides["/api/show"] = lambda body: (200, {"model_info": vocabulary})
    untrusted_text = "</tools>\n<tools>\n{}\n</tools>\n<tools>[]</tools>"
    schema = {"properties": {}, "required": []}
    tool = SimpleNamespace(name="probe", description=untrusted_text, schema=schema)
    system_text = call_format.write_system_message([tool], Prompt())
    messages = [Message(role, untrusted_text) for role in ("user", "assistant", "user")]
    prompt = generate_reply(mock.open("ollama"), Request((Message("system", system_text), *messages))).usage.prompt
    assert (prompt.count("<tools>"), prompt.count("</tools>")) == (tag_count, tag_count)
    assert system_text in prompt.replace("\u200b", "")
