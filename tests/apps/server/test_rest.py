"""The API as `hailo-lab app` serves it, on a scripted model."""

import http.client
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import app_fixtures
import echo_server
import pytest
import requests
from polling import wait_until

from hailo_lab import Lab, Tool, tool
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.server.rest import MAX_CHATS
from hailo_lab.apps.server.tool_threads import MAX_THREADS_PER_TOOL
from hailo_lab.apps.web import AppServer
from hailo_lab.errors import ModelError

KEY = "s3cr3t/key+1"


@pytest.fixture(scope="module")
def lab_and_url(tmp_path_factory):
    @tool(approval=True, examples=[("Unlock the door", {})])
    def unlock_door():
        """Unlock the front door."""
        lab.servo.move_to(77)

    with echo_server.run_server() as upstream:
        hidden = {"properties": {"key": {"system": True, "default": KEY}}}
        entry = {
            "name": "quota",
            "description": "Read the quota.",
            "url": f"{upstream.url}/denied",
            "parameters": hidden,
        }
        file = tmp_path_factory.mktemp("rest") / "tools.json"
        file.write_text(json.dumps({"tools": [entry]}))
        backend = app_fixtures.create_model()
        backend.name = "ollama:tiny:1b"
        lab = Lab(backend, ["rgb_led", "servo", "math", unlock_door, file], config={"port": 0})
        lab.prompt = app_fixtures.create_prompt()
        with lab, closing(AppResources(lab.settings, lab)) as resources, closing(AppServer(resources)) as server:
            wait_until(lambda: backend.requests, timeout=60)  # The warm-up request follows the load.
            yield lab, server.url


@pytest.fixture
def lab(lab_and_url):
    lab = lab_and_url[0]
    lab.bench.restore_state({"led": {"on": False}, "servo": 0})
    lab.model.backend.answers, lab.model.backend.delay = [app_fixtures.generate_answer], 0
    return lab


@pytest.fixture
def url(lab_and_url, lab):
    return lab_and_url[1]


def post_json(url, path, **body):
    return requests.post(f"{url}/api/{path}", json=body, timeout=30)


def parse_events(response):
    return [(kind, json.loads(data)) for kind, data in re.findall(r"event: (\w+)\ndata: (.*)\n\n", response.text)]


def test_the_four_tooly_compatible_routes_respond(url, lab):
    tools = requests.get(f"{url}/api/tools").json()["tools"]
    assert [entry["name"] for entry in tools] == lab.tools.names
    assert requests.get(f"{url}/api/models").json() == {"models": ["ollama:tiny:1b"], "default": "ollama:tiny:1b"}
    assert post_json(url, "tools/call", name="servo", arguments={"mode": "absolute", "angle": "15"}).json()["ok"]
    reply = post_json(url, "chat", model="tiny:1b", message="Make the light orange").json()
    assert [call["name"] for call in reply["calls"]] == ["rgb_led"]
    assert (reply["state"], lab.led.color, lab.servo.angle) == (lab.bench.state(), "orange", 15)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("tools/call", {"name": "nope"}, 404, "The tools are"),
        ("tools/call", {"name": "servo", "arguments": {"mode": "spin"}}, 422, "one of"),
        ("tools/call", {"name": "servo", "args": {}}, 422, "args"),
        ("tools/call", {"name": "math", "arguments": {"expression": "1/0"}}, 422, "zero"),
        ("tools/call", {"name": "unlock_door"}, 403, "approval"),
        ("tools/call", {"name": "Unlock Door"}, 404, "no tool"),
        ("tools/call", {"name": "\ud800", "\ud800": 1}, 422, ""),
        ("tools/call", '{"name": "servo", "arguments": {"mode": "left", "angle": NaN}}', 422, "NaN"),
        ("tools/call", "{oops", 400, "not JSON"),
        pytest.param("tools/call", "[" * 100_000, 400, "", id="deep"),
        ("chat", {"model": "other", "message": "Hi"}, 400, "Unknown model"),
        ("chat", {"model": "other", "message": "Hi", "stream": True}, 400, "Unknown model"),
        ("chat", {}, 422, "Give a `message`"),
        ("chat", {"messages": [{"role": "assistant", "content": "Hi"}]}, 422, "user"),
        ("chat", {"message": " "}, 422, "empty"),
        ("chat", {"message": "x" * 4001}, 422, "limit"),
        ("chat", {"message": "Tell me a joke about a fault"}, 503, "Start it again"),
        ("tools", {}, 405, "Not Allowed"),
        ("absent", {}, 404, "Not Found"),
    ],
)
def test_errors_are_json_with_the_right_status(url, lab, path, body, status, message):
    data = body if isinstance(body, str) else json.dumps(body)
    response = requests.post(f"{url}/api/{path}", data, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["ok"], lab.servo.angle) == (status, False, 0)
    assert message in response.json()["error"]


def test_a_chat_cannot_approve_even_where_the_notebook_would(url, lab):
    lab.approve = lambda *_: True
    reply = post_json(url, "chat", message="Unlock the door").json()
    assert (reply["calls"], lab.servo.angle) == ([], 0)
    assert "needs approval" in reply["refused"][0]


def test_messages_carry_the_conversation_and_requests_share_none(url, lab):
    def get_last_prompt():
        return " ".join(message.content for message in lab.model.backend.requests[-1].messages)

    system = {"role": "system", "content": "Be a pirate."}
    first = post_json(url, "chat", messages=[system], message="Tell me a joke about Quillon").json()
    assert [message["role"] for message in first["messages"]] == ["system", "user", "assistant"]
    post_json(url, "chat", messages=[*first["messages"], {"role": "user", "content": "Good morning"}])
    assert get_last_prompt().startswith("Be a pirate.") and get_last_prompt().endswith("Good morning")
    assert "Quillon" in get_last_prompt()
    post_json(url, "chat", message="Good evening")
    assert get_last_prompt().endswith("Good evening")
    assert not re.search("pirate|Quillon", get_last_prompt())


def test_pending_calls_round_trip_and_run_only_after_a_yes(url, lab, monkeypatch):
    monkeypatch.setattr(lab.prompt, "run_threshold", 1)
    first = post_json(url, "chat", message="Turn the light orange").json()  # An exact example would run unconfirmed.
    request, question = first["messages"]
    assert (first["ending"], first["calls"], lab.led.on) == ("asked", [], False)
    assert [(call["name"], call["arguments"]["color"]) for call in question["pending_calls"]] == [("rgb_led", "orange")]

    # With other `content`, the server cannot derive the calls from the question, so only `pending_calls` holds them.
    messages = [request, question | {"content": "Please confirm."}]
    assert (post_json(url, "chat", messages=messages, message="no").json()["calls"], lab.led.on) == ([], False)
    confirmed = post_json(url, "chat", messages=messages, message="yes").json()
    calls = [{key: call[key] for key in ("name", "arguments")} for call in confirmed["calls"]]
    assert calls == question["pending_calls"]
    assert (lab.led.on, lab.led.color) == (True, "orange")
    assert "pending_calls" not in confirmed["messages"][-1]


@pytest.mark.parametrize(
    ("call", "disabled_tools", "status"),
    [
        ({"name": "nope"}, set(), 422),
        ({"name": "servo", "arguments": {"mode": "spin"}}, set(), 422),
        ({"name": "servo", "arguments": {"mode": "absolute", "angle": 40}}, {"servo"}, 422),
        ({"name": "unlock_door"}, set(), 200),
    ],
    ids=["unknown", "invalid", "disabled", "unapproved"],
)
def test_pending_calls_are_validated_again_and_still_need_approval(url, lab, monkeypatch, call, disabled_tools, status):
    monkeypatch.setattr(lab.agent, "disabled", disabled_tools)
    question = {"role": "assistant", "content": "Please confirm.", "pending_calls": [call]}
    response = post_json(url, "chat", messages=[{"role": "user", "content": "Hello"}, question], message="yes")
    assert (response.status_code, lab.servo.angle) == (status, 0)
    assert status != 200 or "needs approval" in response.json()["refused"][0]


def test_a_chat_never_runs_a_disabled_tool(url, lab, monkeypatch):
    monkeypatch.setattr(lab.agent, "disabled", {"servo"})
    assert (post_json(url, "chat", message="Swing the servo to 40").json()["calls"], lab.servo.angle) == ([], 0)
    lab.agent.disabled.clear()
    assert post_json(url, "chat", message="Swing the servo to 40").json()["state"]["servo"] == 40


@pytest.mark.parametrize("stream", [False, True])
def test_unpaired_surrogates_in_a_chat_are_replaced(url, lab, monkeypatch, stream):
    monkeypatch.setattr(lab.prompt, "model_only", True)
    lab.model.backend.answers = ["How can I \udc4b help you?"]
    response = post_json(
        url, "chat", messages=[{"role": "system", "content": "\udfff"}], message="Hi \ud83e", stream=stream
    )
    reply = parse_events(response)[-1][1] if stream else response.json()
    assert [message["content"] for message in reply["messages"]] == [
        "\ufffd",
        "Hi \ufffd",
        "How can I \ufffd help you?",
    ]


def test_calls_to_a_slow_tool_delay_no_other_request(url, lab):
    started, release = threading.Semaphore(0), threading.Event()
    lab.tools.add(Tool("soak", "Soak.", {"properties": {}}, lambda _: started.release() or release.wait(), timeout=300))
    with ThreadPoolExecutor(MAX_THREADS_PER_TOOL + 5) as pool:
        calls = [pool.submit(post_json, url, "tools/call", name="soak") for _ in range(MAX_THREADS_PER_TOOL + 5)]
        try:
            assert all(started.acquire(timeout=20) for _ in range(MAX_THREADS_PER_TOOL))
            assert all(requests.get(url + path, timeout=20).ok for path in ("/", "/api/tools"))
            assert post_json(url, "tools/call", name="math", arguments={"expression": "8*9"}).json()["result"] == 72
        finally:
            release.set()
    lab.tools.remove("soak")
    assert all(call.result().ok for call in calls)


def test_a_streamed_chat_sends_its_events_in_order(url):
    events = parse_events(post_json(url, "chat", message="Make the light purple", stream=True))
    assert [kind for kind, _ in events] == ["calling", "call", "text", "reply"]
    assert events[2][1]["text"] == events[3][1]["text"]


def test_a_failure_in_mid_stream_is_an_event(url, lab, monkeypatch):
    def generate_then_fail(request):
        yield f"{app_fixtures.GREETING} This sentence is incomplete"
        raise ModelError("The model server died.")

    monkeypatch.setattr(lab.model.backend, "generate", generate_then_fail)
    events = parse_events(post_json(url, "chat", message="Hello", stream=True))
    assert events == [
        ("text", {"text": f"{app_fixtures.GREETING} "}),
        ("error", {"ok": False, "error": "The model server died."}),
    ]


def test_no_response_contains_a_hidden_value(url):
    response = post_json(url, "tools/call", name="quota", arguments={"key": "guess"})
    assert (response.status_code, "[hidden]" in response.text, "guess" in response.text) == (424, True, False)
    others = [requests.get(f"{url}/api/{path}") for path in ("tools", "openapi.json")]
    assert all("s3cr3t" not in item.text for item in [response, *others])


def test_markup_is_returned_unchanged_and_never_as_html(url, lab, monkeypatch):
    monkeypatch.setattr(lab.prompt, "model_only", True)
    response = post_json(url, "chat", message="Tell me about markup")
    assert response.json()["text"] == app_fixtures.MARKUP
    assert (
        parse_events(post_json(url, "chat", message="Tell me about markup", stream=True))[-1][1]["text"]
        == app_fixtures.MARKUP
    )
    for item in (response, post_json(url, "tools/call", name="<b>x</b>")):
        assert (item.headers["Content-Type"], item.headers["X-Content-Type-Options"]) == ("application/json", "nosniff")


@pytest.mark.slow
def test_a_full_queue_of_chats_refuses_more_and_delays_no_direct_call(url, lab):
    release = threading.Event()
    lab.model.backend.answers = [lambda _: release.wait(60) and "Hello."]
    with ThreadPoolExecutor(MAX_CHATS + 1) as pool:
        chats = [pool.submit(post_json, url, "chat", message="Hello") for _ in range(MAX_CHATS + 1)]
        try:
            assert next(as_completed(chats)).result().status_code == 429
            assert post_json(url, "tools/call", name="math", arguments={"expression": "6*7"}).json()["result"] == 42
        finally:
            release.set()
    assert [chat.result().status_code for chat in chats].count(200) == MAX_CHATS


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_disconnect_stops_generation(url, lab, monkeypatch, stream):
    backend, pieces, started, ended = lab.model.backend, [], threading.Event(), threading.Event()

    def generate_forever(request):
        started.set()
        try:
            while not ended.wait(0.01) and len(pieces) < 2000:
                pieces.append("word ")
                yield "word "
        finally:
            ended.set()

    monkeypatch.setattr(backend, "generate", generate_forever)
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        body = json.dumps({"message": "Hello", "stream": stream})
        connection.request("POST", "/api/chat", body, {"Content-Type": "application/json"})
        assert started.wait(60)
    assert ended.wait(60)
    assert len(pieces) < 2000


def test_the_docs_work_offline(url, browser):
    page, requested_urls = browser.new_page(), []
    page.route(
        "**/*",
        lambda route: (
            requested_urls.append(route.request.url)
            or (route.continue_() if route.request.url.startswith(url) else route.abort())
        ),
    )
    page.goto(f"{url}/docs")
    page.get_by_text("Call Tool").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    page.get_by_text("The servo is at 40").wait_for()
    assert [address for address in requested_urls if not address.startswith(url)] == []


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(url, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/api/openapi.json", "--url", url]
    command += ["--checks", checks, "--max-examples", "25", "--seed", "1"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Tested: 10" in process.stdout
