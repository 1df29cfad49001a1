"""Tuning and the two commands, on a scripted model that copies the call format once it has seen an example."""

import json
import re
import threading
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from hailo_lab import Lab, LabError, Prompt, tool
from hailo_lab.apps.cli import cli, eval_commands
from hailo_lab.evals import Report, dump_cases, load_cases, teach
from hailo_lab.evals.tuning import split_cases
from hailo_lab.testing import ScriptedModel

CASES = [{"say": f"Set the fan speed to {n}", "calls": {"fan": {"speed": n}}} for n in range(1, 21)]
MODEL_ONLY = {"model_only": True}


@tool
def fan(speed: int) -> str:
    """Set the fan speed."""
    raise AssertionError("Tuning must not act.")


def imitate_examples(request, has_example=False):
    number = re.search(r"speed to (\d+)$", request.messages[-1].content)
    has_example = has_example or any(m.part == "examples" and "fan" in m.content for m in request.messages)
    return f"fan({number[1]})" if number and has_example else "I cannot."


def test_a_clear_gain_on_unseen_cases_is_adopted():
    with Lab(ScriptedModel(imitate_examples), [fan], config=MODEL_ONLY) as lab:
        tuning = lab.tune(CASES, progress=False)
        held_out = {result.case.say[0] for result in tuning.held_out.after.results}
        examples = {example.say for example in lab.prompt.examples["fan"]}
    assert (tuning.held_out.before.passed, tuning.held_out.after.passed, len(examples)) == (0, 8, 12)
    assert not held_out & examples and not tuning.original.examples
    assert "Keeping the new prompt" in repr(tuning) and "Keeping the new prompt" in tuning._repr_html_()


def test_the_old_prompt_stays_without_a_clear_gain():
    with Lab(
        ScriptedModel(lambda request: imitate_examples(request, has_example=True)), [fan], config=MODEL_ONLY
    ) as lab:
        tuning = lab.tune(CASES, progress=False)
        assert (tuning.improved, lab.prompt) == (False, Prompt(model_only=True)) and tuning.candidate.examples


def test_examples_stay_within_the_token_budget():
    model = ScriptedModel(imitate_examples)
    with Lab(model, [fan], config=MODEL_ONLY) as lab:
        lab.tune(CASES, tokens=90, progress=False)
    assert 0 < sum(model.count(m.content) for m in model.requests[-1].messages if m.part == "examples") <= 90


@pytest.mark.parametrize("stop", ["seconds", "cancel"])
def test_a_stopped_search_keeps_the_old_prompt(stop):
    cancel, model = threading.Event(), ScriptedModel(imitate_examples)
    cancel.set()
    with Lab(model, [fan], config=MODEL_ONLY) as lab:
        tuning = lab.tune(CASES, progress=False, **{stop: {"seconds": 1e-9, "cancel": cancel}[stop]})
    assert (tuning.prompt, model.requests) == (Prompt(model_only=True), []) and "stopped before" in repr(tuning)


def test_a_search_that_exceeds_its_time_budget_reports_it(monkeypatch):
    model = ScriptedModel(imitate_examples)
    monkeypatch.setattr("hailo_lab.evals.tuning.time", SimpleNamespace(monotonic=lambda: len(model.requests)))
    with Lab(model, [fan], config=MODEL_ONLY) as lab:
        assert "cut short" not in repr(lab.tune(CASES, progress=False))
        tuning = lab.tune(CASES, seconds=15, progress=False)
    assert tuning.held_out and "time budget of 15 s" in tuning.stopped
    assert "cut short" in repr(tuning) and "cut short" in tuning._repr_html_()


def test_call_formats_are_not_searched_if_the_model_did_not_run():
    @tool(examples=[(case["say"], {"speed": 0}) for case in CASES])
    def fan(speed: int):
        """Set the fan speed."""

    with Lab(ScriptedModel(""), [fan]) as lab:
        tuning = lab.tune(CASES, progress=False)
    assert list(tuning.trials) == ["examples"] and not tuning.stopped
    assert [failure.trace.steps for failure in tuning.trials["examples"].failures] == [[]] * 4


def test_the_parts_share_no_sentence():
    parts = split_cases(load_cases(CASES + [case | {"say": case["say"].upper()} for case in CASES]), seed=1)
    assert [len(part) for part in parts] == [8, 4, 8]
    assert len({case.say[0].lower() for part in parts for case in part}) == 20
    with pytest.raises(LabError, match="at least 15"):
        split_cases(load_cases(CASES[:5]), seed=0)


def test_teach_inserts_single_turn_cases_first():
    prompt = Prompt()
    no_tool_case, two_turns = {"say": "Nice fan", "calls": []}, {"say": ["a", "b"], "calls": "fan"}
    added = [teach(prompt, case) for case in load_cases([CASES[0], CASES[1], CASES[0], no_tool_case, two_turns])]
    assert (added, prompt.no_tool) == ([True] * 4 + [False], ["Nice fan"])
    assert [example.arguments for example in prompt.examples["fan"]] == [{"speed": 1}, {"speed": 2}]


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    def open_lab(model, tools, hardware, config, prompt, debug, model_only):
        return Lab(
            ScriptedModel(imitate_examples), [fan], hardware, MODEL_ONLY | ({"prompt": prompt} if prompt else {})
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(eval_commands, "open_lab", open_lab)
    (tmp_path / "cases.yaml").write_text(dump_cases(CASES))
    return lambda line: CliRunner().invoke(cli, line)


def test_the_eval_command_shows_the_gain_from_the_tune_command(run_command, tmp_path):
    before = run_command("eval cases.yaml --save old.html --save old.json --min-score 0.5")
    assert before.exit_code == 1 and "0% right" in before.stdout and "below --min-score" in before.stderr
    assert Report.load("old.json").complete and (tmp_path / "old.html").read_text().startswith("<!doctype")
    assert run_command("tune cases.yaml").exit_code == 0
    after = run_command("eval cases.yaml --prompt prompt.yaml --compare old.json --min-score 1 --json")
    assert (after.exit_code, json.loads(after.stdout)["summary"]["score"]) == (0, 1)
    assert "Better: 0 -> 20" in after.stderr
    again = "tune cases.yaml --prompt prompt.yaml --save again.yaml"
    assert "Nothing was saved" in run_command(again).stderr and not (tmp_path / "again.yaml").exists()
    assert run_command(f"{again} --keep").exit_code == 0 and Prompt.load("again.yaml").examples


def test_json_output_escapes_control_characters(run_command, tmp_path):
    say = "Hi \x9b2J \x7f \u202e é"
    (tmp_path / "odd.json").write_text(json.dumps([{"say": say, "calls": []}]))
    output = run_command("eval odd.json --json").stdout
    assert output.strip().isprintable() and json.loads(output)["report"]["results"][0]["case"]["say"] == [say]


def test_the_terminal_reads_and_writes_csv(run_command, tmp_path):
    (tmp_path / "sheet.csv").write_text("say;tool;speed\nSet the fan speed to 3;fan;3,0\n")
    assert run_command("eval sheet.csv --save out.csv").exit_code == 0
    assert "expected fan(speed=3)" in (tmp_path / "out.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval cases.yaml --min-score 90", "write 0.9"),
        ("eval missing.yaml", "Cannot read"),
        ("eval --compare cases.yaml", "not a saved report"),
        ("eval cases.yaml --save a.json --save cases.yaml", "not a saved report"),
        ("tune cases.yaml --save cases.yaml", "exists"),
    ],
)
def test_invalid_arguments_are_rejected_without_overwriting_the_cases(run_command, line, message):
    error = run_command(line).exception
    assert isinstance(error, LabError) and message in str(error) and len(load_cases("cases.yaml")) == 20
