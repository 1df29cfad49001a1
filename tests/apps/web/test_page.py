"""The page in Chromium."""

import base64
import re
import sys
import threading
from types import SimpleNamespace

import app_fixtures
import numpy as np
import pytest
from playwright.sync_api import expect
from polling import wait_until

from hailo_lab import Lab, Prompt, Tool, tool, voice
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.web import AppServer, session_store
from hailo_lab.errors import ModelError
from hailo_lab.evals import load_cases
from hailo_lab.settings import load_settings

expect.set_options(timeout=30_000)


@pytest.fixture
def lab():
    with app_fixtures.create_lab(delay=0.005) as lab:
        yield lab


@pytest.fixture
def server(lab):
    server = lab.launch(port=0)
    yield server
    server.close()


@pytest.fixture
def open_page(browser):
    """Return a function that opens a page in a new browser context. A script error or external request fails."""
    contexts, errors = [], []

    def open_page(server, wait_for_model=True, **options):
        contexts.append(context := browser.new_context(**options))
        context.route(lambda url: not url.startswith(server.url), lambda route: errors.append(route.request.url))
        page = context.new_page()
        page.on("request", lambda request: "/fetched" in request.url and errors.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(server.url)
        if wait_for_model:
            expect(page.locator("#gauge")).to_contain_text("tokens")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


def send_message(page, text, wait=True):
    count = page.locator("#turns article").count()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    turn = page.locator("#turns article").nth(count)
    expect(turn.locator(".hl-turn > details > .hl-muted, p.hl-bad" if wait else ".said")).to_be_visible()
    expect(page.get_by_label("Message")).to_have_value("")
    return turn


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def select_option(page, menu, option):
    page.get_by_label(menu, exact=True).click()
    page.get_by_role("option", name=option).click()


def assert_bench_label(page, pattern):
    expect(page.locator("#bench svg")).to_have_attribute("aria-label", re.compile(pattern))


def wait_until_in_page(page, condition):
    """Poll `condition`. Playwright dispatches its events only during one of its own calls."""
    wait_until(lambda: page.wait_for_timeout(50) or condition(), timeout=20)


def test_a_chat_updates_the_bench_svg_and_downloads_as_cases(server, open_page, lab, tmp_path):
    page = open_page(server)
    expect(page.locator("#header")).to_contain_text("Simulated")
    gauge, arm = page.locator("#gauge").inner_text(), page.locator(".hl-arm").element_handle()
    turn = send_message(page, "Make the light orange")
    turn.get_by_text(re.compile(r"[\d.]+ s · \d+ tokens")).click()
    click_button(page, "Swing the servo to 40")
    assert_bench_label(page, "orange at 100%; servo at 40°")
    expect(page.locator("g.hl-glow")).to_have_attribute("fill", "#ffa500")
    assert (
        arm.evaluate("arm => arm.isConnected && arm.style.transform") == "rotate(40deg)"
    )  # The element is patched, not replaced.
    expect(turn.locator(".hl-trace")).to_be_visible()
    expect(turn.locator(".hl-trace")).to_contain_text("run rgb_led")
    expect(turn.get_by_text("raw output")).to_have_count(0)  # The turn had no model pass.
    expect(page.locator("#gauge")).not_to_have_text(gauge)
    expect(page.get_by_text("· trace")).to_have_count(2)
    assert not lab.led.on

    with page.expect_download() as download:
        click_button(page, "Download as tests")
    download.value.save_as(tmp_path / "cases.yaml")
    report = lab.evaluate(load_cases(tmp_path / "cases.yaml"), progress=False)
    assert report.passed == report.total == 2


def test_a_network_outage_and_a_reload_keep_the_session(server, open_page):
    page = open_page(server)
    send_message(page, "Make the light orange")
    page.get_by_role("checkbox", name="servo").uncheck()
    expect(page.locator("#starters")).not_to_contain_text("servo")
    page.context.set_offline(True)
    page.get_by_label("Message").fill("Good morning")
    with page.expect_event("load"):  # Gradio reloads the page when it reconnects after a failed request.
        page.keyboard.press("Enter")
        expect(page.get_by_text("Attempting reconnection")).to_be_visible()
        page.context.set_offline(False)
    expect(page.locator("#turns")).to_contain_text("Make the light orange")
    assert_bench_label(page, "orange")
    expect(page.get_by_role("checkbox", name="servo")).not_to_be_checked()
    expect(page.get_by_label("Message")).to_have_value("Good morning")
    click_button(page, "Send")
    expect(page.locator("#turns")).to_contain_text(app_fixtures.GREETING)
    assert len(server.sessions.by_key) == 1


def test_a_double_enter_or_click_sends_one_message(server, open_page):
    page = open_page(server)
    page.get_by_label("Message").fill("Good morning")
    page.keyboard.type("\n\n")
    expect(page.get_by_label("Message")).to_have_value("")
    page.get_by_role("button", name="Swing the servo to 40").dblclick()
    assert_bench_label(page, "servo at 40°")
    send_message(page, "Hello")
    expect(page.locator(".said")).to_have_text(["Good morning", "Swing the servo to 40", "Hello"])


def test_a_correction_becomes_an_example_and_a_test(server, open_page, lab, tmp_path):
    page = open_page(server)
    turn = send_message(page, "Good evening")
    click_button(page, "Correct this")
    select_option(page, "Right tool", "rgb_led")
    page.get_by_label("intensity").fill("300%")
    click_button(page, "Add as example and test")
    expect(page.locator("#correction")).to_contain_text("from 0 up to 100")
    page.get_by_label("intensity").fill("30%")
    click_button(page, "Add as example and test")
    expect(turn).to_contain_text('Corrected to rgb_led(action="on", intensity=30)')
    expect(page.locator("#correction")).to_be_hidden()
    send_message(page, "Good evening")
    assert_bench_label(page, "at 30%")
    for tab, button in [("Chat", "Download as tests"), ("Prompt", "Apply and download")]:
        page.get_by_role("tab", name=tab).click()
        expect(page.get_by_label("More ways" if tab == "Prompt" else "Message")).to_be_visible()
        with page.expect_download() as download:
            click_button(page, button)
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert lab.evaluate(tmp_path / "cases.yaml", progress=False).passed == 0
    lab.prompt = tmp_path / "prompt.yaml"
    assert lab.evaluate(tmp_path / "cases.yaml", progress=False).passed == 2


def test_the_model_only_switch_bypasses_the_reranker_for_one_session(server, open_page, lab):
    page = open_page(server)
    with page.expect_response("**/run/predict"):
        page.get_by_label("Model only").check()
    expect(send_message(page, "Make the light orange")).to_contain_text("That is done.")
    assert not lab.prompt.model_only


def test_a_download_with_no_finished_answer_is_a_notice(server, open_page):
    page = open_page(server)
    send_message(page, "Tell me a joke about a fault")
    click_button(page, "Download as tests")
    expect(page.locator("#notice")).to_contain_text("no finished answer")
    send_message(page, "Good morning")
    expect(page.locator("#notice")).to_have_text("")


def test_a_direct_call_shows_the_tools_credit(server, open_page, lab):
    credit = {"Tide tables": "https://tides.invalid/", "A script": "javascript:void(0)"}
    lab.tools.add(Tool(name="tide", description="The tide.", parameters={}, run=lambda _: "High", credit=credit))
    page = open_page(server)
    page.get_by_role("tab", name="Tools").click()
    select_option(page, "Tool", "tide")
    expect(page.locator(".about")).to_have_text(["The tide."])
    click_button(page, "Call")
    expect(page.locator(".result a")).to_have_text(["Tide tables"])
    expect(page.locator(".result a")).to_have_attribute("href", "https://tides.invalid/")


def test_sessions_are_isolated_and_freed(server, open_page, lab, monkeypatch):
    first_page, second_page = open_page(server), open_page(server)
    send_message(first_page, "Make the light purple")
    send_message(second_page, "Tell me a joke")
    messages = lab.model.backend.requests[-1].messages
    assert [message.content for message in messages if message.part in ("history", "request")] == ["Tell me a joke"]
    click_button(second_page, "Clear")
    expect(second_page.locator("#turns article")).to_have_count(0)
    assert_bench_label(first_page, "purple")
    assert_bench_label(second_page, "LED off")
    expect(first_page.locator("#turns")).to_contain_text("Make the light purple")
    assert sorted(bool(session.turns) for session in server.sessions.by_key.values()) == [False, True]
    monkeypatch.setattr(session_store, "DISCONNECT_TIMEOUT", 0.01)
    second_page.goto("about:blank")
    wait_until_in_page(first_page, lambda: len(server.sessions.by_key) == 1)


def test_stopping_a_turn_or_closing_a_page_frees_the_model(server, open_page, lab, monkeypatch):
    first_page, second_page = open_page(server), open_page(server)
    lab.model.backend.delay = 0.3
    story = send_message(first_page, "Tell me a story", wait=False)
    expect(story).to_contain_text(app_fixtures.STORY_SENTENCE)
    waiting = send_message(second_page, "Tell me a story", wait=False)
    expect(waiting).to_contain_text("number 1 in line")
    click_button(first_page, "Stop")
    expect(story).to_contain_text("stopped")
    expect(waiting).to_contain_text(app_fixtures.STORY_SENTENCE)
    monkeypatch.setattr(session_store, "CANCEL_TIMEOUT", 0.01)
    second_page.context.close()
    expect(send_message(first_page, "Good morning")).to_contain_text(app_fixtures.GREETING)


def test_real_hardware_is_shared_and_shown_on_every_page(server, open_page, lab):
    lab.bench.is_real = True
    first_page, second_page = open_page(server), open_page(server)
    expect(second_page.locator("#header")).to_contain_text("Real hardware: shared")
    send_message(first_page, "Make the light orange")
    lab.servo.move_to(-20)
    assert_bench_label(second_page, "orange at 100%; servo at -20°")
    assert lab.led.color == "orange"
    expect(second_page.locator("#turns article")).to_have_count(0)


def test_markup_is_escaped_everywhere(server, open_page, lab):
    text = app_fixtures.MARKUP
    schema = {"type": "object", "properties": {text: {"type": "string", "description": text, "enum": [text]}}}
    lab.tools.add(Tool(name="echo", description=text, parameters=schema, run=lambda _: text, examples=[text]))
    lab.prompt.model_only = True
    page = open_page(server)
    typed = f"<tool_call>…</tool_call> markup {text}"
    turn = send_message(page, typed)
    expect(turn.locator(".said")).to_have_text(typed)
    expect(turn.locator(".hl-answer")).to_contain_text(text)
    turn.get_by_text("· trace").click()
    expect(turn.get_by_text("raw output")).to_be_visible()
    expect(page.locator("#starters button").last).to_have_text(text)
    page.get_by_role("tab", name="Tools").click()
    select_option(page, "Tool", "echo")
    expect(page.locator(".about")).to_have_text([text, text])
    click_button(page, "Call")
    expect(page.locator(".result pre")).to_have_text(text)
    expect(page.locator("img[src*=fetched], b:text-is('red')")).to_have_count(0)


def test_only_the_allow_button_runs_a_call_that_needs_approval(server, open_page, lab):
    calls = []

    @tool(approval=True, examples=[("Unlock the front door", {})])
    def unlock_door() -> None:
        """Unlock the front door."""
        calls.append(True)

    lab.tools.add(unlock_door)
    page = open_page(server)
    for button, count in [("Refuse", 0), ("Stop", 0), ("Allow", 1)]:
        turn = send_message(page, "Unlock the front door", wait=False)
        expect(turn).to_contain_text("Run unlock_door()?")
        click_button(page, button)
        expect(turn).to_contain_text("· trace")
        assert len(calls) == count


def test_tools_can_be_disabled_and_called_directly(server, open_page, lab):
    lab.prompt.model_only = True  # The model then writes a call to the disabled tool.
    page = open_page(server)
    page.get_by_role("checkbox", name="servo").uncheck()
    expect(page.locator("#starters")).not_to_contain_text("servo")
    expect(send_message(page, "Swing the servo to 40")).to_contain_text("no tool ran")
    assert_bench_label(page, "servo at 0°")
    page.get_by_role("checkbox", name="servo").press("Space")
    expect(page.locator("#starters")).to_contain_text("servo")
    page.get_by_role("tab", name="Tools").click()
    select_option(page, "Tool", "servo")
    select_option(page, re.compile("^mode"), "absolute")
    for typed, outcome in [("far", "Error"), ("-35°", "Result")]:
        page.get_by_label("angle").fill(typed)
        click_button(page, "Call")
        expect(page.locator(".result b")).to_have_text(outcome)
    assert_bench_label(page, "servo at -35°")


def test_a_prompt_edit_affects_only_its_session(server, open_page, lab, tmp_path):
    first_page, second_page = open_page(server), open_page(server)
    first_page.get_by_role("tab", name="Prompt").click()
    expect(first_page.get_by_label("Description")).to_have_value(lab.tools["rgb_led"].description)
    expect(first_page.get_by_label("More ways")).to_have_value(re.compile(r"^Make the light orange -> rgb_led\(act"))
    first_page.get_by_label("Instructions").fill("Talk like a pirate.")
    first_page.get_by_label("Description").fill("The ship's lantern.")
    first_page.get_by_label("More ways").fill('Light the lantern -> rgb_led("blink")')
    click_button(first_page, "Apply and download")
    expect(first_page.get_by_text("Invalid example")).to_be_visible()
    first_page.get_by_label("More ways").fill('Light the lantern -> rgb_led("on")\n\n')
    first_page.get_by_label("must call no tool").fill("Good morning\nAhoy")
    select_option(first_page, "Tool to describe", "servo")
    expect(first_page.get_by_label("Description")).to_have_value(lab.tools["servo"].description)
    with first_page.expect_download() as download:
        click_button(first_page, "Apply and download")
    download.value.save_as(tmp_path / "prompt.yaml")
    saved = Prompt.load(tmp_path / "prompt.yaml")
    assert (saved.descriptions, saved.no_tool) == ({"rgb_led": "The ship's lantern."}, ["Good morning", "Ahoy"])
    assert [(each.say, each.arguments) for each in saved.examples["rgb_led"]] == [
        ("Light the lantern", {"action": "on"})
    ]
    first_page.get_by_role("tab", name="Chat").click()
    for page, is_edited in [(first_page, True), (second_page, False)]:
        send_message(page, "Good morning")
        assert ("pirate" in lab.model.backend.requests[-1].messages[0].content) == is_edited
    first_page.get_by_role("tab", name="Prompt").click()
    click_button(first_page, "Reset")
    expect(first_page.get_by_label("Instructions")).to_have_value(lab.prompt.system)


def test_errors_keep_the_typed_text_and_the_session(server, open_page):
    page = open_page(server)
    expect(send_message(page, "Tell me a joke about a fault")).to_contain_text("The model server died")
    page.get_by_label("Message").fill("x" * 5000)
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("limit is 4,000")
    expect(page.get_by_label("Message")).to_have_value("x" * 5000)
    expect(send_message(page, "Good morning")).to_contain_text(app_fixtures.GREETING)
    expect(page.locator("#notice")).to_have_text("")


def test_the_page_works_while_models_load_and_the_dropdown_switches_them(open_page, monkeypatch):
    loaded = threading.Event()

    def load_model(target, settings):
        loaded.wait(60)
        if target == "broken":
            raise ModelError("There is no such file.")
        return app_fixtures.ScriptedModel(f"This is {target}.")

    monkeypatch.setitem(sys.modules, "hailo_lab.backends.embedded", SimpleNamespace(EmbeddedBackend=load_model))
    resources = AppResources(
        load_settings(port=0, model_only=True, models=["embedded:one", "embedded:two", "embedded:broken"])
    )
    server = AppServer(resources)
    try:
        page = open_page(server, wait_for_model=False)
        expect(page.locator("#header")).to_contain_text(re.compile(r"Loading the model… \d+ s"))
        turn = send_message(page, "Good morning", wait=False)
        expect(turn).to_contain_text("when the model has loaded")
        loaded.set()
        expect(turn).to_contain_text("This is one.")
        select_option(page, "Model", "embedded:broken")
        expect(page.locator("#notice")).to_have_text("There is no such file.")
        select_option(page, "Model", "embedded:two")
        expect(page.locator("#header")).to_contain_text("embedded:two")
        expect(send_message(page, "Good evening")).to_contain_text("This is two.")
    finally:
        server.close()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_logs_in_and_works_by_keyboard(lab, open_page, scheme):
    server = lab.launch(port=0, password="open sesame")
    try:
        page = open_page(server, wait_for_model=False, viewport={"width": 390, "height": 740}, color_scheme=scheme)
        page.get_by_label("Password").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).not_to_be_empty()
        page.get_by_label("Password").fill("open sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#gauge")).to_contain_text("tokens")
        for _ in range(15):
            if not page.evaluate("document.activeElement.matches('#message textarea')"):
                page.keyboard.press("Tab")
        page.keyboard.type("Make the light orange\n")
        assert_bench_label(page, "orange")
        page.get_by_text("· trace").press("Enter")
        expect(page.locator(".hl-trace")).to_be_visible()
        for part in ["#bench svg", "#turns", "#composer", "#actions"]:
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        targets = page.locator("#layout :is(button, summary, textarea):visible:not([aria-hidden=true] *)")
        assert targets.evaluate_all("all => all.filter(t => t.offsetHeight < 44).map(t => t.outerHTML)") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("document.body.classList.contains('dark')") == (scheme == "dark")
    finally:
        server.close()


def test_an_open_page_reloads_after_a_server_restart(lab, server, open_page):
    page = open_page(server)
    send_message(page, "Good morning")
    server.close()
    expect(page.locator("#notice")).to_contain_text("connection to the bench is lost")
    restarted_server = lab.launch(port=server.port)
    try:
        expect(page.locator("#turns article")).to_have_count(0)
        expect(page.locator("#gauge")).to_contain_text("tokens")
        expect(send_message(page, "Good evening")).to_contain_text(app_fixtures.GREETING)
    finally:
        restarted_server.close()


FAKE_MICROPHONE = """wav => navigator.mediaDevices.getUserMedia = async () => {
  const audio = new AudioContext(), microphone = audio.createMediaStreamDestination();
  const buffer = await audio.decodeAudioData(Uint8Array.from(atob(wav), byte => byte.charCodeAt(0)).buffer);
  const source = new AudioBufferSourceNode(audio, {buffer});
  source.connect(microphone);
  source.start(audio.currentTime + 0.5);
  window.spoken = new Promise(resolve => source.onended = () => setTimeout(resolve, 300));
  return microphone.stream;
}"""


def record_message(page, sound):
    page.evaluate(f"wav => void ({FAKE_MICROPHONE})(wav)", base64.b64encode(sound.wav()).decode())
    click_button(page, "Talk")
    expect(page.locator("#talk")).to_have_text("Done")
    page.evaluate("spoken")
    click_button(page, "Done")
    expect(page.locator("#talk")).to_have_text("Talk")


def test_recordings_are_transcribed_and_answers_are_spoken(lab, open_page, monkeypatch):
    def make_tone(seconds):
        return voice.Audio(22_050, (8000 * np.sin(np.arange(int(22_050 * seconds)) / 8)).astype(np.int16))

    recordings, spoken_texts, transcripts = [], [], ["", "Tell me a story"]
    monkeypatch.setattr(voice, "is_installed", lambda: True)
    monkeypatch.setattr(voice, "preload_models", lambda settings, speak: None)
    monkeypatch.setattr(
        voice, "transcribe_speech", lambda audio, settings: recordings.append(audio) or transcripts.pop(0)
    )
    monkeypatch.setattr(voice, "synthesize_speech", lambda text, settings: spoken_texts.append(text) or make_tone(30))
    server = lab.launch(port=0)
    try:
        page = open_page(server)
        page.evaluate("""() => {
          const play = Audio.prototype.play;
          Audio.prototype.play = function () { window.sound = this; return play.call(this); };
          navigator.mediaDevices.getUserMedia = () => Promise.reject();
        }""")
        click_button(page, "Talk")
        expect(page.locator("#notice")).to_contain_text("no microphone")
        record_message(page, make_tone(0.5))
        expect(page.locator("#notice")).to_contain_text("No words were heard")
        rate, samples = recordings[0]
        assert rate == 16_000 and 6000 < samples.max() < 12_000

        page.get_by_label("Speak the answers").check()
        lab.model.backend.delay = 0.2
        record_message(page, make_tone(0.5))
        wait_until_in_page(page, lambda: page.evaluate("window.sound?.currentTime > 0"))
        assert spoken_texts[0] == app_fixtures.STORY_SENTENCE
        expect(page.locator(".hl-typing")).to_be_visible()
        click_button(page, "Stop")
        expect(page.locator("#turns")).to_contain_text("stopped")
        assert page.evaluate("sound.paused")
    finally:
        server.close()


@pytest.mark.model
def test_real_speech_reaches_the_bench(lab, server, open_page):
    if not voice.is_installed():
        pytest.skip("The voice extra is not installed")
    voice.preload_models(lab.settings)
    page = open_page(server)
    record_message(page, lab.say("Make the light purple."))
    assert_bench_label(page, "purple")


@pytest.mark.model
def test_the_real_model_sets_the_led_and_the_servo(open_page):
    with Lab() as lab:
        server = lab.launch(port=0)
        try:
            page = open_page(server, wait_for_model=False)
            expect(page.locator("#gauge")).to_contain_text("tokens", timeout=180_000)
            send_message(page, "make the light orange and swing the servo to 40")
            assert_bench_label(page, "orange at 100%; servo at 40°")
        finally:
            server.close()


def test_devices_automations_and_the_emergency_stop_work_on_the_page(server, open_page, lab):
    page = open_page(server)
    app_fixtures.add_devices(lab)
    (session,) = server.sessions.by_key.values()
    expect(page.get_by_role("group", name="winch: off")).to_be_visible()
    page.get_by_role("slider", name="soil probe").fill("0.4")
    expect(page.get_by_role("group", name="soil probe: 40%")).to_be_visible()
    app_fixtures.add_trigger(session.automations, app_fixtures.MARKUP)
    expect(page.locator("#automations")).to_contain_text(app_fixtures.MARKUP)
    click_button(page, "Press Jo's switch")
    expect(page.get_by_role("group", name="winch: on")).to_be_visible()
    expect(page.get_by_role("group", name="Jo's switch: released")).to_be_visible()
    expect(page.locator("#automations")).to_contain_text("Automation 1 fired")
    click_button(page, "Cancel automation 1")
    expect(page.locator("#automations")).to_contain_text("0 pending")
    page.get_by_role("switch", name="Jo's switch").click()
    expect(page.get_by_role("switch", name="Jo's switch")).to_be_checked()
    app_fixtures.start_winch(session.automations)
    click_button(page, "Emergency stop")
    expect(page.get_by_role("group", name="winch: off")).to_be_visible()
    expect(page.locator("#notice")).to_contain_text("Emergency stop")
    wait_until_in_page(page, lambda: not session.automations)
    assert lab.bench.state()["devices"] == {"winch": False, "Jo's switch": False, "soil probe": 0}
