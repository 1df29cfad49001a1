"""Complete eval runs on a scripted model: safety, stages, stopping and resuming."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from hailo_lab import Lab, LabError, Led, Tool, tool
from hailo_lab.errors import ModelError
from hailo_lab.evals import Report, load_cases
from hailo_lab.evals.scoring import find_failed_stage
from hailo_lab.events import Rejection, Route, Step, Trace, Usage
from hailo_lab.testing import ScriptedModel

BLUE_CASE = {"say": "Make the light blue", "expect": {"led": {"on": True, "color": "blue"}}}
NO_TOOL_CASES = [{"say": f"Tell me a story about dragon {number}", "expect": {}} for number in range(6)]
NO_ARGUMENTS = {"type": "object", "properties": {}}
MODEL_ONLY = {"model_only": True}


def run_cases(model, cases, tools=None, **options):
    with Lab(model, tools, config=MODEL_ONLY) as lab:
        return lab.evaluate(cases, progress=False, **options)


def make_calling_model(call):
    """Return a model that writes `call` for every request, and a reply for every result."""
    return ScriptedModel(lambda request: "Say: Done." if request.messages[-1].part == "result" else call)


def test_the_labs_bench_and_conversation_are_not_modified():
    with Lab(make_calling_model('rgb_led("on", "blue")'), config=MODEL_ONLY) as lab:
        bench_changes = []
        lab.bench.add_subscriber(lambda: bench_changes.append(1))
        report = lab.evaluate([BLUE_CASE, BLUE_CASE], progress=False, live=True)
        assert (report.passed, bench_changes, lab.agent.history) == (2, [], [])


def test_a_success_claim_without_a_call_fails():
    case = {"say": "Put the servo at 40", "expect": {"servo": 40}}
    report = run_cases(ScriptedModel("All set, the arm is at 40"), [case])
    assert (report.score, report.failures[0].why) == (0, "servo is 0, expected 40")


@pytest.mark.parametrize(
    ("options", "live", "is_executed"),
    [
        ({}, False, False),
        ({"acts": True, "approval": True}, False, False),
        ({"acts": False, "remote": True}, False, False),
        ({"acts": False, "approval": True}, False, False),
        ({"acts": False}, False, True),
        ({"acts": True, "remote": True}, True, True),
    ],
)
def test_only_local_read_only_tools_run_unless_live(options, live, is_executed):
    executions = []
    bell = Tool("ring_bell", "Ring the bell.", NO_ARGUMENTS, lambda _: executions.append(1) or "It rang.", **options)
    report = run_cases(
        make_calling_model("ring_bell()"), [{"say": "Ring the bell", "calls": "ring_bell"}], [bell], live=live
    )
    assert (report.score, bool(executions)) == (1, is_executed)


def test_a_tool_that_needs_approval_is_recorded_even_if_it_takes_a_device():
    executions = []

    @tool(approval=True, acts=True, examples=[("Unlock the door", {})])
    def unlock(led: Led):
        """Unlock the door."""
        executions.append(1)

    cases = [{"say": "Unlock the door", "calls": "unlock"}, {"say": "Unlock the door", "expect": {}}]
    report = run_cases(make_calling_model("unlock()"), cases, [unlock])
    assert ([result.passed for result in report.results], report.false_moves, executions) == ([True, False], 1, [])


@pytest.mark.parametrize("simulated", [False, True])
def test_a_tool_that_takes_a_device_runs_only_if_it_declares_simulated(simulated):
    pages = []

    @tool(acts=True, simulated=simulated, examples=[("Page the nurse", {})])
    def page_nurse(led: Led):
        """Page the nurse."""
        led.set(on=True)
        pages.append(1)

    report = run_cases(
        make_calling_model("page_nurse()"), [{"say": "Page the nurse", "expect": {"led": "on"}}], [page_nurse]
    )
    (result,) = report.results
    assert (bool(pages), result.passed, result.false_move) == (simulated, simulated, False)
    assert simulated or (result.stage == "tool" and "simulated=True" in result.why)


def test_the_report_names_the_tools_that_it_only_recorded():
    gauge = Tool("read_gauge", "Read the gauge.", NO_ARGUMENTS, lambda _: 3, [("Read the gauge", {})])
    report = run_cases(make_calling_model("read_gauge()"), [{"say": "Read the gauge", "calls": "read_gauge"}], [gauge])
    assert report.results[0].recorded == ["read_gauge"]
    assert all("Recorded and not run: read_gauge (1 case)" in view for view in (repr(report), report.to_html()))


@pytest.mark.parametrize("tools", [["rgb_led", "math"], ["math"]])
def test_a_case_whose_tool_is_unavailable_says_so(tools):
    with Lab(ScriptedModel("Hello."), tools, config=MODEL_ONLY) as lab:
        lab.agent.disabled = {"rgb_led"} & set(tools)
        (failure,) = lab.evaluate([BLUE_CASE], progress=False).failures
    assert failure.stage == "disabled" and "switched off or not loaded: rgb_led" in failure.why


def test_a_built_in_device_that_needs_approval_still_drives_the_simulated_bench():
    with Lab(make_calling_model('rgb_led("on", "blue")'), config=MODEL_ONLY) as lab:
        lab.tools["rgb_led"].approval = True
        assert lab.evaluate([BLUE_CASE], progress=False).score == 1


def test_only_suite_cases_use_the_default_device_limits():
    (suite_case,) = [case for case in load_cases() if case.expect.servo == 65]
    custom_case = {"say": suite_case.say, "expect": {"servo": 60}}
    model = make_calling_model('servo("absolute", 65)')
    with Lab(model, config=MODEL_ONLY | {"servo_max_angle": 60}) as lab:
        assert lab.evaluate([suite_case, custom_case], progress=False).passed == 2


def test_a_live_call_still_needs_approval():
    executions = []
    bell = Tool(
        "ring_bell", "Ring the bell.", NO_ARGUMENTS, lambda _: executions.append(1) or "It rang.", approval=True
    )
    cases = [{"say": "Ring the bell", "calls": "ring_bell"}]
    with Lab(make_calling_model("ring_bell()"), [bell], config=MODEL_ONLY) as lab:
        assert (lab.evaluate(cases, live=True, progress=False).score, executions) == (0, [])
        lab.approve = lambda *_: True
        assert (lab.evaluate(cases, live=True, progress=False).score, executions) == (1, [1])


def test_a_case_with_its_own_tools_sees_only_those():
    model = make_calling_model("ring_bell()")
    tools = [{"name": "ring_bell", "description": "Ring the bell."}]
    assert run_cases(model, [{"say": "Ring the bell", "tools": tools, "calls": "ring_bell"}]).score == 1
    assert "rgb_led" not in str(model.requests)


@pytest.mark.parametrize(
    ("case", "model", "stage"),
    [
        (BLUE_CASE | {"say": "Who wrote Hamlet?"}, ScriptedModel("Shakespeare."), "route"),
        (BLUE_CASE, ScriptedModel("Warm-up.", 'rgb_led("on", "bl', "Say: Done."), "parse"),
        (BLUE_CASE, ScriptedModel("Warm-up.", 'rgb_led("on", "red")', "Say: Done."), "arguments"),
        (BLUE_CASE, ScriptedModel("Warm-up.", 'rgb_led("blink")', "Say: Done."), "arguments"),
        (
            {"say": "What is 6/0?", "expect": {"number": 1}},
            ScriptedModel("Warm-up.", 'math("6/0")', "Say: Done."),
            "tool",
        ),
        (BLUE_CASE | {"say": "Make the light blue " * 190}, ScriptedModel("", capacity=1024), "context"),
    ],
)
def test_a_failure_names_its_stage(case, model, stage):
    assert run_cases(model, [case]).failures[0].stage == stage


def test_a_failure_without_a_model_pass_has_its_stage():
    with Lab(ScriptedModel("")) as lab:
        lab.prompt.add_example("rgb_led", "Sunset mode", {"action": "on", "color": "orange"})
        lab.prompt.add_example("servo", "Park it", {"mode": "absolute", "angle": 10})
        report = lab.evaluate([BLUE_CASE | {"say": "Sunset mode"}, BLUE_CASE | {"say": "Park it"}], progress=False)
    assert [(result.stage, result.trace.steps) for result in report.results] == [("arguments", []), ("route", [])]
    assert report.tokens == 0 and "model:" not in repr(report)


@pytest.mark.parametrize(
    ("name", "outcome", "verification", "stage"),
    [
        ("rgb_led", "ask", None, "arguments"),
        ("rgb_led", "confirm", 0.5, "route"),
        ("rgb_led", "decline", None, "route"),
        ("rgb_led", "decline", 0.01, "arguments"),
        ("servo", "decline", 0.01, "route"),
    ],
)
def test_the_stage_of_a_rejected_call_follows_its_route(name, outcome, verification, stage):
    trace = Trace("", routes=[Route("", reason="reason", outcome=outcome, verification=verification)])
    trace.rejections = [Rejection(name, {}, "arguments" if outcome == "ask" else "route", "reason")]
    assert find_failed_stage(load_cases([BLUE_CASE])[0], [trace]) == stage


@pytest.mark.parametrize(("steps", "stage"), [([], "route"), ([Step("short", (), "", "", Usage())], "context")])
def test_dropped_turns_cause_a_context_failure_only_if_the_model_ran(steps, stage):
    assert find_failed_stage(load_cases([BLUE_CASE])[0], [Trace("", steps=steps, dropped_turns=1)]) == stage


def test_a_failure_gives_the_routing_outcome_and_reason():
    with Lab(ScriptedModel("Hello.")) as lab:
        lab.prompt.no_tool = [BLUE_CASE["say"]]
        (failure,) = lab.evaluate([BLUE_CASE], progress=False).failures
    assert failure.stage == "route" and failure.why.endswith("Routed to chat (it is a no_tool sentence)")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"say": "x", "calls": "fna"}, "Case 2 .'x'.: There is no tool named .fna"),
        ({"say": "x", "calls": {"weather": {"future_days": 1}}}, "Case 2 .*location"),
        (BLUE_CASE | {"start": {"led": {"color": "bloo"}}}, "Case 2 .*bloo"),
        (BLUE_CASE | {"expect": {"led": {"color": "bloo"}}}, "Case 2 .*bloo"),
    ],
)
def test_an_impossible_case_is_rejected_before_any_case_runs(case, message):
    model = ScriptedModel("Hello.")
    with pytest.raises(LabError, match=message):
        run_cases(model, [BLUE_CASE, case])
    assert not model.requests


def test_the_errors_of_several_cases_are_listed_together():
    with pytest.raises(LabError, match=r"case 1.*`calls:`.*'feed them'\)\n.*case 3"):
        run_cases(ScriptedModel(""), [{"say": "feed them", "expect": {"feed": 1}}, BLUE_CASE, {"say": "x"}])
    with pytest.raises(LabError, match=r"Case 1.*fna.*\nCase 2.*pmup"):
        run_cases(ScriptedModel(""), [{"say": "x", "calls": "fna"}, {"say": "y", "calls": "pmup"}])


def make_heater():
    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    return Tool("heater", "Switch the heater on or off.", schema, print)


def test_yaml_text_is_coerced_to_the_parameter_type(tmp_path):
    (tmp_path / "cases.yaml").write_text("- {say: heater off, calls: {heater: {on: off}}}\n- {say: Hi, calls: none}\n")
    model = ScriptedModel("Warm-up.", "heater(False)", "Hello.")
    assert run_cases(model, tmp_path / "cases.yaml", [make_heater()]).passed == 2


def test_a_failure_says_that_the_agent_asked():
    case = {"say": "Switch the heater off", "calls": {"heater": {"on": False}}}
    with Lab(ScriptedModel(""), [make_heater()]) as lab:
        lab.prompt.confirm_threshold = 0
        lab.prompt.run_threshold = 1
        (failure,) = lab.evaluate([case], progress=False).failures
    assert "It asked: Shall I run heater(" in failure.why


def test_an_unintended_call_fails_a_case_that_is_scored_by_outcome():
    case = BLUE_CASE | {"say": "Make the light blue and switch the heater on"}
    model = ScriptedModel("Warm-up.", 'rgb_led("on", "blue")', "heater(True)", "Done.")
    report = run_cases(model, [case], ["rgb_led", make_heater()])
    assert report.failures[0].why == "also called heater(on=true)"


def test_the_suite_is_filtered_to_the_loaded_tools():
    report = run_cases(ScriptedModel("Hello."), None, ["servo"])
    assert {name for result in report.results for name in result.case.expected_tool_names} == {"servo"}


def test_a_cancelled_run_keeps_its_results_and_resumes(tmp_path):
    cancel, path, finished_counts = threading.Event(), tmp_path / "report.json", []

    def cancel_after_two(result, finished_count, total):
        if finished_count == 2:
            cancel.set()

    first = run_cases(ScriptedModel("First."), NO_TOOL_CASES, save=path, cancel=cancel, on_result=cancel_after_two)
    assert (len(first.results), first.complete, first.stopped) == (2, False, "cancelled")
    second = run_cases(
        ScriptedModel("Second."),
        NO_TOOL_CASES,
        save=path,
        on_result=lambda _, count, total: finished_counts.append(count),
    )
    assert [result.text for result in second.results] == ["First."] * 2 + ["Second."] * 4
    assert finished_counts == [3, 4, 5, 6] and Report.load(path).complete
    assert {result.text for result in run_cases(ScriptedModel("Third."), NO_TOOL_CASES, save=path).results} == {
        "Third."
    }


def test_another_prompt_does_not_resume(tmp_path):
    cancel, path = threading.Event(), tmp_path / "report.json"
    run_cases(ScriptedModel("First."), NO_TOOL_CASES, save=path, cancel=cancel, on_result=lambda *_: cancel.set())
    with Lab(ScriptedModel("Second."), config=MODEL_ONLY) as lab:
        lab.prompt.system = "Be terse."
        assert {result.text for result in lab.evaluate(NO_TOOL_CASES, save=path, progress=False).results} == {"Second."}


def test_an_interrupt_or_a_model_error_keeps_the_results():
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    report = run_cases(ScriptedModel("Hi."), NO_TOOL_CASES, on_result=raise_interrupt)
    assert (len(report.results), report.stopped) == (1, "interrupted")

    def fail_on_fourth_case(request):
        return ModelError("The server died.") if "dragon 3" in request.messages[-1].content else "Hi."

    report = run_cases(ScriptedModel(fail_on_fourth_case), NO_TOOL_CASES)
    assert len(report.results) == 3 and "The server died." in repr(report)
    with pytest.raises(ModelError):
        run_cases(ScriptedModel(fail_on_fourth_case), NO_TOOL_CASES[3:])


def test_save_never_overwrites_another_kind_of_file(tmp_path):
    path = tmp_path / "cases.yaml"
    path.write_text("- {say: hi, expect: {}}")
    with pytest.raises(LabError, match="not a saved report"):
        run_cases(ScriptedModel("Hi."), path, save=path)
    assert path.read_text() == "- {say: hi, expect: {}}"


@pytest.mark.slow
def test_a_killed_eval_resumes(tmp_path):
    path = tmp_path / "report.json"
    script = f"""
import os, signal
from hailo_lab.testing import ScriptedModel
from hailo_lab import Lab
from hailo_lab.evals import Report
def kill_process(*_):
    if Report.load({str(path)!r}).results:
        os.kill(os.getpid(), signal.SIGKILL)
lab = Lab(ScriptedModel("Before.", delay=0.2), config={MODEL_ONLY!r})
lab.evaluate({NO_TOOL_CASES!r}, save={str(path)!r}, on_result=kill_process)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1]).returncode == -signal.SIGKILL
    texts = [result.text for result in run_cases(ScriptedModel("After."), NO_TOOL_CASES, save=path).results]
    assert (len(texts), texts[0], texts[-1]) == (6, "Before.", "After.")


def test_a_parallel_backend_runs_cases_concurrently_and_keeps_their_order():
    barrier = threading.Barrier(3, timeout=20)

    def echo_request(request):
        if "dragon" in request.messages[-1].content:
            barrier.wait()
        return request.messages[-1].content

    model = ScriptedModel(echo_request)
    model.parallel = 3
    assert [result.text for result in run_cases(model, NO_TOOL_CASES).results] == [
        case["say"] for case in NO_TOOL_CASES
    ]
