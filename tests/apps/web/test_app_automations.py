"""Devices, automations and the emergency stop, in the page's sessions and over REST."""

import threading
from contextlib import closing

import app_fixtures
import pytest
import requests
from app_fixtures import add_trigger, start_winch
from polling import wait_until

from hailo_lab import LabError
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.web import session as session_module
from hailo_lab.apps.web import session_store
from hailo_lab.apps.web.session_store import SessionStore
from hailo_lab.settings import load_settings


@pytest.fixture
def lab():
    with app_fixtures.create_lab(config={"port": 0}) as lab:
        app_fixtures.add_devices(lab)
        yield lab


@pytest.fixture
def sessions(lab):
    with closing(SessionStore(AppResources(lab.settings, lab))) as sessions:
        yield sessions


@pytest.fixture
def blocked_model(lab):
    """Block every generation, including the warm-up, until the test ends."""
    release = threading.Event()
    lab.model.backend.answers = [lambda request: release.wait(60) and "Hello."]
    yield
    release.set()


def is_winch_on(owner):
    return owner.bench.state()["devices"]["winch"]


def start_winch_and_wait(owner):
    automation = start_winch(owner.automations)
    wait_until(lambda: is_winch_on(owner))
    return automation


def test_each_visitor_has_their_own_devices_and_a_limited_number_of_automations(sessions, lab):
    first, second = sessions.get_or_create("a"), sessions.get_or_create("b")
    start_winch_and_wait(first)
    assert not (is_winch_on(second) or is_winch_on(lab) or second.automations or lab.automations)
    for _ in range(session_module.MAX_AUTOMATIONS - 1):
        start_winch(first.automations)
    with pytest.raises(LabError, match="limit is 20"):
        start_winch(first.automations)
    lab.add_device("fan", "PWMLED", 12)
    assert second.call_tool("set_fan", {"percent": 30})["ok"] and lab.devices["fan"].value == 0


def test_automations_survive_clear_and_end_with_the_session(sessions):
    session = sessions.get_or_create("a")
    start_winch_and_wait(session)
    session.clear_conversation()
    assert session.start_turn("Make the light orange").done.wait(60)
    assert session._agent.automations is session.automations and is_winch_on(session)
    sessions.close()
    assert not is_winch_on(session)


def test_a_session_with_automations_is_not_evicted_and_expires_late(sessions, monkeypatch, caplog):
    monkeypatch.setattr(session_store, "MAX_SESSIONS", 1)
    session = sessions.get_or_create("a")
    start_winch_and_wait(session)
    with pytest.raises(LabError, match="limit of 1 visitors"):
        sessions.get_or_create("b")
    monkeypatch.setattr(session_store, "DISCONNECT_TIMEOUT", 0.01)
    sessions.mark_connected("a")
    sessions.mark_disconnected("a")
    wait_until(lambda: len(sessions._expiry_timers["a"]) == 1)  # The first expiry has been postponed.
    assert is_winch_on(session)
    monkeypatch.setattr(session_store, "AUTOMATION_TIMEOUT", 0)
    wait_until(lambda: not is_winch_on(session))
    assert not sessions.by_key and "set_winch" in caplog.text


def test_a_command_does_not_wait_for_the_warm_up(blocked_model, sessions, lab):
    session = sessions.get_or_create("a")
    assert session.start_turn("Make the light orange").done.wait(50)
    assert session.bench.led.color == "orange"


def test_automations_and_the_stop_do_not_wait_behind_a_turn_on_a_real_bench(blocked_model, sessions, lab):
    lab.bench.is_real = lab.prompt.model_only = True
    first, second = sessions.get_or_create("a"), sessions.get_or_create("b")
    turns = [first.start_turn("Hello"), first.start_turn("Hi"), second.start_turn("Hello")]
    wait_until(lambda: first._agent_lock.locked() or second._agent_lock.locked(), timeout=50)
    start_winch_and_wait(second)
    assert not any(turn.done.is_set() for turn in turns)
    lab.emergency_stop()
    assert not is_winch_on(lab) and not second.automations
    assert all(turn.done.wait(20) for turn in turns)


def test_the_devices_of_a_config_file_work_without_a_lab(tmp_path):
    (tmp_path / "config.yaml").write_text("devices: {winch: {class: OutputDevice, pin: 23}}")
    with closing(AppResources(load_settings(tmp_path / "config.yaml"))) as resources:
        with closing(SessionStore(resources)) as sessions:
            start_winch_and_wait(sessions.get_or_create("a"))
        assert not is_winch_on(resources)
        start_winch_and_wait(resources)
    assert not resources.automations and not is_winch_on(resources)


@pytest.mark.slow
def test_rest_lists_and_sets_devices_and_lists_and_cancels_automations(lab):
    url = f"{lab.launch().url}/api"
    devices = requests.get(f"{url}/devices").json()["devices"]
    assert [(each["name"], each["value"], each["limits"], each["is_simulated_input"]) for each in devices] == [
        ("winch", False, None, False),
        ("Jo's switch", False, None, True),
        ("soil probe", 0, [0, 1], True),
    ]
    for name, value, status in [("nothing", 1, 404), ("winch", 1, 422), ("soil probe", 2, 422), ("soil probe", 1, 200)]:
        assert requests.post(f"{url}/devices/simulate", json={"name": name, "value": value}).status_code == status
    add_trigger(lab.automations, "First")
    requests.post(f"{url}/devices/simulate", json={"name": "Jo's switch", "value": True}).raise_for_status()
    (firing,) = wait_until(lambda: requests.get(f"{url}/automations").json()["firings"])
    assert (firing["automation_id"], firing["ok"], is_winch_on(lab)) == (1, True, True)
    add_trigger(lab.automations, "Second")
    assert [each["text"] for each in requests.get(f"{url}/automations").json()["automations"]] == ["First", "Second"]
    assert requests.delete(f"{url}/automations/1").json()["cancelled"][0]["text"] == "First"
    assert requests.delete(f"{url}/automations/1").status_code == 404
    assert [each["id"] for each in requests.delete(f"{url}/automations").json()["cancelled"]] == [2]
    assert not lab.automations


@pytest.mark.slow
def test_a_rest_chat_reports_the_firings_of_the_shared_automations(lab):
    url = lab.launch().url
    start_winch(lab.automations)
    wait_until(lambda: lab.automations.firings)
    reply = requests.post(f"{url}/api/chat", json={"message": "Make the light orange"}).json()
    assert "Automation 1 fired" in reply["text"] and len(lab.automations) == 1


@pytest.mark.slow
def test_the_page_stops_one_visitor_and_rest_stops_all(blocked_model, lab):
    server = lab.launch()
    owners = [server.sessions.get_or_create("a"), server.sessions.get_or_create("b"), lab]
    for owner in owners:
        start_winch_and_wait(owner)
    requests.post(f"{server.url}/live/a/emergency-stop").raise_for_status()
    assert [is_winch_on(owner) for owner in owners] == [False, True, True]
    assert requests.post(f"{server.url}/api/emergency-stop").json()["state"]["devices"]["winch"] is False
    assert not any(is_winch_on(owner) or owner.automations for owner in owners)
