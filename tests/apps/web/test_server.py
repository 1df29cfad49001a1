"""Access to the app, and the lifetime of its sessions. No test opens a real tunnel."""

import gc
import json
import socket
import threading
import weakref

import app_fixtures
import pytest
import requests
from gradio import networking
from gradio.utils import get_upload_folder
from polling import wait_until

from hailo_lab import LabError, tool
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.web import panels
from hailo_lab.apps.web import server as server_module
from hailo_lab.apps.web import session_store as session_store
from hailo_lab.apps.web.session_store import SessionStore


@pytest.fixture(autouse=True)
def tunnels(monkeypatch):
    opened = []
    monkeypatch.setattr(networking, "setup_tunnel", lambda *args: opened.append(args[:2]) or "http://bench.invalid")
    return opened


@pytest.fixture
def lab():
    with app_fixtures.create_lab(config={"port": 0}) as lab:
        yield lab
        if server_module._launched:
            server_module._launched[0].close()


@pytest.fixture
def sessions(lab):
    sessions = SessionStore(AppResources(lab.settings, lab))
    sessions.resources.create_agent()
    wait_until(lambda: lab.model.backend.requests)  # The warm-up request follows the load.
    lab.model.backend.requests.clear()
    yield sessions
    sessions.close()


def test_default_is_loopback_regardless_of_gradio_environment_variables(lab, tunnels, monkeypatch):
    monkeypatch.setenv("GRADIO_SHARE", "True")
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "True")
    server = lab.launch()
    assert server.url.startswith("http://127.0.0.1:")
    assert (server.lan_url, server.password, tunnels) == (None, None, [])
    assert requests.get(f"{server.url}/config").json()["analytics_enabled"] is False
    assert requests.get(f"{server.url}/api/tools").ok


@pytest.mark.parametrize("launch_options", [{"share": True}, {"host": "0.0.0.0"}])
def test_sharing_always_has_a_login_on_every_route(lab, tunnels, capsys, launch_options):
    server = lab.launch(**launch_options)
    printed = capsys.readouterr().out
    assert len(server.password) >= 12 and server.password in printed
    assert (server.share_url or server.lan_url) in printed and "█" in printed
    assert tunnels == [("127.0.0.1", server.port)] * ("share" in launch_options)
    token = {"Authorization": f"Bearer {server.password}"}
    for route in ["/", "/config", "/theme.css", "/gradio_api/info", "/api/tools"]:
        assert requests.get(server.url + route).status_code == 401
        assert requests.get(server.url + route, headers=token).ok
    for route in ["/gradio_api/run/send", "/gradio_api/queue/join", "/live/a/listen", "/api/chat"]:
        assert requests.post(server.url + route, json={"data": ["Hi"]}).status_code == 401
    assert not server.sessions.by_key


def test_a_configured_password_is_not_printed(lab, capsys):
    server = lab.launch(share=True, password="open sesame")
    assert "sesame" not in capsys.readouterr().out + server._repr_html_() + repr(server)


def test_no_local_file_is_served_or_stored(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setenv("GRADIO_ALLOWED_PATHS", get_upload_folder())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("private")
    url = lab.launch().url
    for route in [f"gradio_api/file={tmp_path}/notes.txt", "gradio_api/file/notes.txt", "notes.txt"]:
        assert "private" not in requests.get(f"{url}/{route}").text
    assert requests.post(f"{url}/gradio_api/upload", files={"files": ("a.txt", b"a")}).status_code == 404
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["notes.txt"]


def test_repeated_launches_reuse_one_server(lab):
    first, *others = (lab.launch() for _ in range(3))
    assert others == [first, first]
    with app_fixtures.create_lab(tools=["servo"]) as second_lab:
        second = second_lab.launch(port=first.port)
        assert first.closed.is_set()
        assert "rgb_led" not in requests.get(f"{second.url}/api/tools").text


def test_closing_the_lab_stops_its_app(lab):
    server = lab.launch()
    lab.close()
    assert server.closed.is_set()
    with pytest.raises(requests.ConnectionError):
        requests.get(f"{server.url}/api/tools")
    with pytest.raises(LabError, match="closed"):
        lab.launch()


def test_closing_with_an_open_heartbeat_stream_logs_no_error(lab, caplog):
    server = lab.launch()
    with requests.get(f"{server.url}/gradio_api/heartbeat/a", stream=True, timeout=30) as response:
        assert response.ok
        server.close()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def trigger_event(server, api_name, *data):
    """Run a Gradio handler as the page of session "a" does, and return its outputs."""
    response = requests.post(f"{server.url}/gradio_api/run/{api_name}", json={"data": data, "session_hash": "a"})
    response.raise_for_status()
    return response.json()["data"]


def test_the_update_stream_sends_the_panels_and_a_finished_turn(lab):
    server, state = lab.launch(), {}
    trigger_event(server, "open_session", "")
    with requests.get(f"{server.url}/live/a", stream=True, timeout=30) as response:
        changes = (json.loads(line[5:]) for line in response.iter_lines(None) if line.startswith(b"data:"))
        state |= next(changes)
        trigger_event(server, "send", "Make the light orange")
        while not state["turns"] or state["busy"]:
            state |= next(changes)
    assert "run rgb_led" in state["turn-1"] and "orange at 100%" in state["bench"]
    assert {"header", "gauge", "starters", "notice"} < state.keys()


def test_the_prompt_tab_edits_and_resets_only_the_sessions_prompt(lab):
    server = lab.launch()
    session = server.sessions.get_or_create("a")
    displayed_name, _, *texts = trigger_event(server, "refresh_boxes", None, None, "", "", "", "")
    assert "limit is 20,000" in trigger_event(server, "apply_edits", displayed_name, "x" * 20_001, *texts)[0]
    assert "Applied" in trigger_event(server, "apply_edits", displayed_name, "Talk like a pirate.", *texts)[0]
    assert session.prompt == lab.prompt.model_copy(update={"system": "Talk like a pirate."}) != lab.prompt
    assert trigger_event(server, "reset_prompt", None)[2] == session.prompt.system == lab.prompt.system


def test_downloaded_cases_pass_after_a_direct_tool_call(lab, tmp_path):
    server = lab.launch()
    session = server.sessions.get_or_create("a")
    for angle, color in [(25, "orange"), (-10, "purple")]:
        session.call_tool("servo", {"mode": "absolute", "angle": angle})
        assert session.start_turn(f"Make the light {color}").done.wait(20)
    (tmp_path / "cases.yaml").write_bytes(requests.get(f"{server.url}/live/a/cases.yaml").content)
    assert lab.evaluate(tmp_path / "cases.yaml", progress=False).passed == 2


def test_a_busy_port_is_an_error_only_if_it_was_configured(lab):
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        port = busy_socket.getsockname()[1]
        with pytest.raises(LabError, match=rf"port {port}: .* --port"):
            lab.launch(port=port)
        resources = AppResources(lab.settings.model_construct(set(), port=port), lab)
        with server_module._open_listener(resources) as listener:
            assert listener.getsockname()[1] > port


def test_a_failed_tunnel_leaves_nothing_running(lab, monkeypatch):
    ports = []

    def fail_tunnel(host, port, *rest):
        ports.append(port)
        raise RuntimeError("Offline.")

    monkeypatch.setattr(networking, "setup_tunnel", fail_tunnel)
    with pytest.raises(LabError, match="No public link: Offline"):
        lab.launch(share=True)
    assert lab.launch(port=ports[0]).port == ports[0]


def test_a_disconnected_session_is_freed_after_the_timeout(sessions, monkeypatch):
    session = sessions.get_or_create("a")
    sessions.mark_connected("a")
    assert session.start_turn("Make the light orange").done.wait(20)
    references = [weakref.ref(item) for item in (session, session.bench, session.turns[0])]
    del session
    monkeypatch.setattr(session_store, "DISCONNECT_TIMEOUT", 0.01)
    sessions.mark_disconnected("a")
    wait_until(lambda: gc.collect() >= 0 and not any(reference() for reference in references))


def test_a_disconnected_session_is_evicted_at_the_limit(sessions, monkeypatch):
    monkeypatch.setattr(session_store, "MAX_SESSIONS", 2)
    for key in "abc":
        sessions.get_or_create(key)
        if key != "a":
            sessions.mark_connected(key)
    assert list(sessions.by_key) == ["b", "c"]
    with pytest.raises(LabError, match="limit of 2 visitors"):
        sessions.get_or_create("d")


def test_turns_on_a_real_bench_run_sequentially_in_arrival_order(sessions, lab):
    lab.bench.is_real = True
    lab.prompt.model_only = True  # Every turn then blocks in the model until `release` is set.
    release = threading.Event()
    lab.model.backend.answers = [lambda request: release.wait(20) and app_fixtures.generate_answer(request)]
    turns = []
    for position, text in enumerate(["Make the light orange", "Swing the servo to 40", "Make the light purple"]):
        turns.append(sessions.get_or_create(text).start_turn(text))
        wait_until(
            lambda position=position: lab.model.backend.requests and turns[-1].view_model.queue_position == position
        )
    sessions.remove("Swing the servo to 40")
    wait_until(lambda: turns[2].view_model.queue_position == 1)
    release.set()
    assert turns[2].done.wait(20)
    assert turns[2].view_model.reply.trace.before["led"]["color"] == "orange"
    assert (lab.led.color, lab.servo.angle) == ("purple", 0)


def test_queued_messages_are_answered_in_order(sessions, lab):
    lab.prompt.model_only = True  # Every turn then blocks in the model until `release` is set.
    release = threading.Event()
    lab.model.backend.answers = [lambda request: release.wait(20) and app_fixtures.generate_answer(request)]
    session = sessions.get_or_create("a")
    turns = [session.start_turn(f"Make the light {color}") for color in ("orange", "purple", "orange")]
    with pytest.raises(LabError, match="still waiting"):
        session.start_turn("And again")
    release.set()
    assert turns[-1].done.wait(20)
    assert [turn.view_model.reply.trace.after["led"]["color"] for turn in turns] == ["orange", "purple", "orange"]


def test_a_call_that_needs_approval_runs_only_if_the_session_allows_it(sessions, lab):
    @tool(approval=True, examples=[("Unlock the front door", {})])
    def unlock_door() -> None:
        """Unlock the front door."""

    lab.tools.add(unlock_door)
    session = sessions.get_or_create("a")
    for is_allowed in (False, True):
        turn = session.start_turn("Unlock the front door")
        wait_until(lambda: "Run <code>unlock_door()</code>?" in panels.render_turn(session.turns[-1], True))
        session.answer_approval(is_allowed)
        assert turn.done.wait(20)
        assert len(turn.view_model.reply.calls) == is_allowed


def test_a_model_outside_the_list_is_refused(lab):
    with pytest.raises(LabError, match="expected one of scripted"):
        AppResources(lab.settings, lab).create_agent("embedded:/some/file.gguf")
