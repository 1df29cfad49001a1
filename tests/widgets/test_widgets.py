"""The panels and the streamed cell output, controlled from Python with a scripted model."""

import re
import threading
from pathlib import Path

import ipywidgets as w
import pytest
from polling import wait_until

from hailo_lab import Lab, Prompt, tool, widgets
from hailo_lab.errors import ModelError
from hailo_lab.evals import load_cases
from hailo_lab.events import Call, Text
from hailo_lab.testing import ScriptedModel
from hailo_lab.widgets import cell
from hailo_lab.widgets.bench import LiveBench

BLUE = 'rgb_led("on", "blue")'
TURN_BLUE = "Turn the light blue"
CASES = [
    {"say": f"Make the light {color}", "expect": {"led": {"on": True, "color": color}}} for color in ("blue", "red")
]
MODEL_ONLY = {"model_only": True}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def iterate_widgets(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from iterate_widgets(child)


def find_widget(panel, description):
    return next((each for each in iterate_widgets(panel) if getattr(each, "description", None) == description), None)


def get_html(panel):
    return "".join(each.value for each in iterate_widgets(panel) if isinstance(each, w.HTML))


def make_lab():
    """Return a model-only Lab whose model turns the LED blue in every turn."""
    model = ScriptedModel(lambda request: "Say: Done." if request.messages[-1].part == "result" else BLUE)
    return Lab(model, config=MODEL_ONLY)


def send_message(chat, text):
    assert chat.send(text)
    chat.job.wait()


def run_cases(tuner):
    assert tuner.run()
    tuner.job.wait()


def test_the_bench_redraws_until_closed():
    lab = Lab(ScriptedModel(""))
    bench = LiveBench(lab.agent)
    lab.servo.move_to(33)
    assert "servo at 33°" in bench.svg
    bench.close()
    lab.servo.move_to(5)
    assert "servo at 33°" in bench.svg


def test_the_bench_bundle_has_a_static_svg_with_the_model_name():
    bundle = widgets.build_bench_bundle(Lab(ScriptedModel("")).agent)
    assert "scripted · simulated hardware" in bundle["image/svg+xml"]
    assert bundle["text/plain"].endswith("LED off; servo at 0°")


def test_a_control_moves_a_device_and_reports_an_invalid_value():
    lab = Lab(ScriptedModel(""))
    bench = LiveBench(lab.agent, controls=True)
    bench._handle_custom_msg({"servo": 12}, [])
    bench._handle_custom_msg({"led": {"on": True, "intensity": 500}}, [])
    assert (lab.servo.angle, lab.led.on) == (12, False)
    assert "0 to 100" in bench.error_message


@pytest.mark.parametrize("error", [ModelError("died"), KeyboardInterrupt()])
def test_a_failed_turn_shows_its_completed_calls(error, monkeypatch):
    frames = []
    monkeypatch.setattr(cell.DisplayHandle, "update", lambda self, view: frames.append(view.html))

    def generate_events():
        yield Text("One moment")
        yield Call("servo", {"angle": 4}, {"ok": True, "result": "At 4"})
        raise error

    with pytest.raises(type(error)):
        widgets.show_turn(generate_events())
    assert "One moment" in frames[0] and "servo" not in frames[0]
    assert "servo(angle=4)" in frames[-1] and "did not finish" in frames[-1]


def test_the_inspector_shows_token_counts_by_tool():
    lab = make_lab()
    html = lab.inspect(lab.ask(TURN_BLUE))._repr_html_()
    assert f"<td>{lab.context().by_tool['servo']}</td>" in html.partition("Tokens by tool")[2]


def test_clear_resets_the_history_but_not_the_devices():
    lab = make_lab()
    chat = lab.chat()
    send_message(chat, TURN_BLUE)
    assert lab.led.color == "blue" and "blue" in get_html(chat)
    find_widget(chat, "Clear").click()
    assert lab.led.on and "blue" not in get_html(chat)
    send_message(chat, TURN_BLUE)
    assert "history" not in [message.part for message in lab.model.backend.requests[-2].messages]


def test_chat_shows_an_error_and_accepts_the_next_message():
    lab = Lab(ScriptedModel(ModelError("The server <b>died"), BLUE, "Say: Done."), config=MODEL_ONLY)
    chat = lab.chat()
    send_message(chat, TURN_BLUE)
    assert "The server &lt;b&gt;died" in get_html(chat)
    send_message(chat, TURN_BLUE)
    assert lab.led.on


def test_a_chat_turn_runs_in_the_background_and_can_be_stopped():
    chat = Lab(ScriptedModel("word " * 150, delay=0.05), config=MODEL_ONLY).chat()
    assert chat.send("Tell me a story")
    wait_until(lambda: "word" in get_html(chat), timeout=30)
    assert not chat.send("And another")
    find_widget(chat, "Stop").click()
    chat.job.wait()
    assert "stopped" in get_html(chat) and not find_widget(chat, "Clear").disabled


def test_a_tool_that_is_toggled_off_does_not_run():
    lab = make_lab()
    chat = lab.chat()
    find_widget(chat, "rgb_led").value = False
    send_message(chat, TURN_BLUE)
    assert not lab.led.on
    find_widget(chat, "rgb_led").value = True
    send_message(chat, TURN_BLUE)
    assert lab.led.on


@pytest.mark.parametrize(("answer", "runs"), [("Allow", 1), ("Refuse", 0), ("Stop", 0)])
def test_chat_asks_before_a_tool_that_needs_approval(answer, runs):
    opened = []

    @tool(approval=True, answer="Open", examples=[("Unlock the front door", {})])
    def unlock_door():
        """Unlock the front door."""
        opened.append(1)

    lab = Lab(ScriptedModel("unlock_door()", "Fine."), tools=[unlock_door], config=MODEL_ONLY)
    chat = lab.chat()
    chat.send("Unlock the front door")
    wait_until(lambda: find_widget(chat, "Allow"), timeout=30)
    assert not opened
    find_widget(chat, answer).click()
    chat.job.wait()
    assert (len(opened), find_widget(chat, "Allow"), lab.approve) == (runs, None, None)


def test_one_click_saves_a_turn_as_a_case_that_passes():
    Path("chat_cases.yaml").write_text("# Mine\r\n- {say: Hello, expect: {}}", encoding="utf-8-sig")
    lab = make_lab()
    chat = lab.chat()
    send_message(chat, "Make the LED blue")
    find_widget(chat, "Save as test").description = "Not this one"
    lab.bench.restore_state({"led": {"on": False}, "servo": 20})
    send_message(chat, TURN_BLUE)
    find_widget(chat, "Save as test").click()
    existing, saved = load_cases("chat_cases.yaml")
    assert (existing.say, saved.say) == (["Hello"], ["Make the LED blue", TURN_BLUE])
    assert "# Mine" in Path("chat_cases.yaml").read_text()
    assert lab.evaluate([saved], progress=False).score == 1


@pytest.mark.parametrize(
    ("text", "existing_count"),
    [
        ("# Mine\ncases:\n  - say: Hello  # Mine too\n    expect: {}\n# The end", 1),
        ("Cases:\n- {say: Hello, expect: {}}\n", 1),
        ("[]  # Mine\n", 0),
        ("cases: [  # Mine\n]\n", 0),
        ("cases:\n", 0),
        ("# Mine", 0),
        ("[{say: Hello, expect: {}}]  # Mine\n", None),
        ("say: Hello\nexpect: {}\n", None),
        ("- say: [Hello\n", None),
    ],
)
def test_saving_a_case_preserves_existing_cases_and_comments(text, existing_count):
    file = Path("chat_cases.yaml")
    file.write_text(text)
    chat = make_lab().chat()
    send_message(chat, TURN_BLUE)
    find_widget(chat, "Save as test").click()
    if existing_count is None:
        assert file.read_text() == text and "hl-bad" in chat.job.status_line.value
    else:
        assert [case.say for case in load_cases(file)] == [["Hello"]] * existing_count + [[TURN_BLUE]]
        assert re.findall("#.*", file.read_text()) == re.findall("#.*", text)


def test_the_chat_switches_model_only_mode_and_corrects_a_turn():
    lab = make_lab()
    chat = lab.chat()
    send_message(chat, "Home position")
    find_widget(chat, "Correct this").click()
    assert find_widget(chat, "color (optional)").value == "blue"
    find_widget(chat, "Right tool").value = "servo"
    find_widget(chat, "mode").value = "absolute"
    find_widget(chat, "angle (optional)").value = "15°"
    find_widget(chat, "Add as example and test").click()
    assert lab.evaluate("chat_cases.yaml", progress=False).score == 0
    find_widget(chat, "Model only").value = False
    assert lab.evaluate("chat_cases.yaml", progress=False).score == 1
    send_message(chat, "Home position")
    assert lab.servo.angle == 15


def test_the_tuner_follows_a_loaded_prompt_and_an_edited_cases_file():
    lab, file = make_lab(), Path("cases.yaml")
    file.write_text("- {say: Hello, calls: []}\n")
    lab.prompt.add_example("rgb_led", "Removed")
    tuner = lab.tuner(file)
    run_cases(tuner)
    lab.prompt = Prompt(model_only=True, examples={"rgb_led": [{"say": "Loaded"}]})
    file.write_text("- {say: Hello, calls: []}\n- {say: Blue, calls: rgb_led}\n")
    tuner.editor.fields["examples"].value += "\nTyped"
    tuner.apply_edits()
    assert [example.say for example in lab.prompt.examples["rgb_led"]] == ["Loaded", "Typed"]
    run_cases(tuner)
    assert tuner.runs[-1].report.total == 2 and "Not plotted: A1 (other cases)" in get_html(tuner)


def test_save_b_overwrites_only_its_own_output():
    file, tuner = Path("prompt.yaml"), Lab(ScriptedModel(BLUE)).tuner(CASES)
    for system in ("One.", "Two."):
        tuner.editor.fields["system"].value = system
        find_widget(tuner, "Save B to").click()
        assert Prompt.load(file).system == system
    file.write_text("system: Mine.\n")
    find_widget(tuner, "Save B to").click()
    assert file.read_text() == "system: Mine.\n" and "another name" in tuner.job.status_line.value


def test_a_blank_description_restores_the_default():
    lab = Lab(ScriptedModel(BLUE))
    lab.prompt.descriptions = {"rgb_led": "Paints the room."}
    tuner = lab.tuner(CASES)
    tuner.editor.fields["descriptions"].value = " "
    tuner.apply_edits()
    assert lab.prompt == Prompt()


def test_an_edit_applies_to_try_immediately_and_to_the_lab_after_keep():
    model = ScriptedModel(BLUE, "Say: Done.")
    lab = Lab(model, config=MODEL_ONLY)
    tuner = lab.tuner(CASES)
    tuner.editor.fields["descriptions"].value = "Paints the room."
    tuner.try_sentence(TURN_BLUE)
    tuner.job.wait()
    assert "Paints the room." in model.requests[-1].messages[0].content
    assert not lab.led.on and lab.prompt == Prompt(model_only=True)
    find_widget(tuner, "Keep B").click()
    assert "Paints the room." in lab.ask(TURN_BLUE).trace.prompt


def test_keeping_b_does_not_undo_an_edit_made_in_a_cell():
    lab = Lab(ScriptedModel(BLUE))
    tuner = lab.tuner(CASES)
    tuner.editor.fields["temperature"].value = 0.5
    lab.prompt.system = "Be terse."
    tuner.apply_edits()
    assert (lab.prompt.system, lab.prompt.temperature) == ("Be terse.", 0.5)


def test_model_only_is_a_checkbox():
    lab = Lab(ScriptedModel(""))
    tuner = lab.tuner(CASES)
    checkbox = find_widget(tuner, "model only")
    checkbox.value = True
    tuner.apply_edits()
    assert isinstance(checkbox, w.Checkbox) and lab.prompt.model_only


def test_examples_are_typed_as_calls_and_saved():
    tuner = Lab(ScriptedModel(BLUE)).tuner(CASES)
    tuner.editor.fields["examples"].value = 'Sunset -> rgb_led("on", color="orange")\r\n\n Glow '
    find_widget(tuner, "Save B to").click()
    examples = Prompt.load("prompt.yaml").examples["rgb_led"]
    assert [(e.say, e.arguments) for e in examples] == [("Sunset", {"action": "on", "color": "orange"}), ("Glow", None)]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("examples", 'Flash -> rgb_led("blink")', "dimmer"),
        ("examples", "Flash -> blink", "Expected the form"),
        ("temperature", 9, "prompt.temperature"),
    ],
)
def test_an_invalid_edit_is_reported_and_not_applied(field, value, message):
    lab = Lab(ScriptedModel(BLUE))
    tuner = lab.tuner(CASES)
    tuner.editor.fields[field].value = value
    find_widget(tuner, "Keep B").click()
    assert message in tuner.job.status_line.value
    assert (lab.prompt, tuner.editor.fields[field].value) == (Prompt(), value)


def test_one_flipped_case_is_not_a_significant_difference():
    def generate_answer(request):
        if request.messages[-1].part == "result":
            return "Say: Done."
        is_red = "Listen" in request.messages[0].content and "red" in request.messages[-1].content
        return 'rgb_led("on", "red")' if is_red else BLUE if "blue" in request.messages[-1].content else "Hm."

    tuner = Lab(ScriptedModel(generate_answer), config=MODEL_ONLY).tuner(CASES)
    run_cases(tuner)
    tuner.editor.fields["system"].value = "Listen well."
    run_cases(tuner)
    assert [(each.label, each.report.passed) for each in tuner.runs] == [("A1", 1), ("B1", 2)]
    for part in ["No clear difference", "Make the light red", "Accuracy against time"]:
        assert part in get_html(tuner)


def test_one_click_turns_a_failure_into_an_example():
    case = {"say": "Sunset", "calls": {"rgb_led": {"action": "on", "color": "orange"}}}
    tuner = Lab(ScriptedModel("Hm."), config=MODEL_ONLY).tuner([case])
    run_cases(tuner)
    find_widget(tuner, 'Add as example of rgb_led(action="on", color="orange")').click()
    (example,) = tuner.editor.build_prompt().examples["rgb_led"]
    assert (example.say, example.arguments) == ("Sunset", {"action": "on", "color": "orange"})


def test_stop_ends_a_run_within_one_case_and_keeps_its_results(capfd):
    is_third_case, is_stopped = threading.Event(), threading.Event()

    def generate_answer(request):
        if "please 2" in request.messages[-1].content:
            is_third_case.set()
            is_stopped.wait(30)
        return "Say: Done." if request.messages[-1].part == "result" else BLUE

    model = ScriptedModel(generate_answer)
    cases = [{**CASES[0], "say": f"Blue light please {number}"} for number in range(50)]
    tuner = Lab(model, config=MODEL_ONLY).tuner(cases)
    capfd.readouterr()
    tuner.run()
    assert is_third_case.wait(30)
    find_widget(tuner, "Stop").click()
    is_stopped.set()
    tuner.job.wait()
    assert len(tuner.runs[0].report.results) == 2
    assert "please 2" in model.requests[-1].messages[-1].content
    assert "Stopped after 2 of 50" in get_html(tuner)
    assert "Not plotted: A1 (stopped: 2 of 50)" in get_html(tuner) and "hl-plot" not in get_html(tuner)
    assert capfd.readouterr() == ("", "")
