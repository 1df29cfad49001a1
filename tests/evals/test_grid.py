"""A comparison of models loads one at a time, survives failures and resumes."""

import json
import mmap
import threading
from itertools import combinations
from types import SimpleNamespace
from xml.etree import ElementTree

import fake_hailo_platform
import fake_servers
import pytest
from typer.testing import CliRunner

from hailo_lab import Lab, Prompt
from hailo_lab.apps.cli import cli
from hailo_lab.display.plot import Point, render_plot_svg
from hailo_lab.errors import InputError, ModelError
from hailo_lab.evals import Grid, Report, compare_models
from hailo_lab.testing import ScriptedModel

CASES = [{"say": f"Tell me about comet {number}", "calls": []} for number in range(3)]
SERVO_CALL = '{"name": "servo", "arguments": {"mode": "absolute", "angle": 20}}'
MODELS = ["embedded:quiet", "embedded:eager"]


@pytest.fixture
def backends(monkeypatch, tmp_path):
    """Replace the embedded backend. `eager` moves the servo for comet 1, and a number in a name is its size in MB."""
    state = SimpleNamespace(loaded=[], load_order=[], max_loaded=0, requests=[], on_request=lambda name: None)

    class FakeBackend(ScriptedModel):
        def __init__(self, target, settings):
            if target == "broken":
                raise KeyError("rope_scaling")
            super().__init__(self.write_answer)
            self.name, self.target = f"embedded:{target}", target
            self.weights = mmap.mmap(-1, int(target) * 10**6 if target.isdigit() else 1)
            self.weights.write(b"x" * len(self.weights))
            state.loaded.append(target)
            state.load_order.append(target)
            state.max_loaded = max(state.max_loaded, len(state.loaded))

        def write_answer(self, request):
            assert not self.weights.closed
            text = request.messages[-1].content
            if "comet" in text:
                state.requests.append((self.target, text[-1]))
                state.on_request(self.target)
            return SERVO_CALL if self.target == "eager" and "comet 1" in text else "It is icy."

        def close(self):
            self.weights.close()
            state.loaded.remove(self.target)

    monkeypatch.setattr("hailo_lab.backends.embedded.EmbeddedBackend", FakeBackend)
    monkeypatch.setenv("HAILO_LAB_MODEL_ONLY", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.json").write_text(json.dumps(CASES))
    return state


@pytest.fixture
def lab(backends):
    with Lab("embedded:own") as lab:
        yield lab


def run_comparison(lab, models=MODELS, cases=CASES, **options):
    return compare_models(lab.agent, cases, models=models, progress=False, **options)


def run_command(*arguments):
    return CliRunner().invoke(cli, ["eval", "cases.json", *arguments], catch_exceptions=False)


@pytest.mark.slow
def test_every_combination_gets_a_row_in_the_given_order(lab):
    Prompt(system="Be brief.").save("brief.yaml")
    grid = run_comparison(lab, prompts=[Prompt(), "brief.yaml"], modes=["assisted", "model-only"])
    assert [(run.model, run.prompt, run.mode) for run in grid.runs] == [
        (model, prompt, mode)
        for model in MODELS
        for prompt in ("prompt 1", "brief.yaml")
        for mode in ("assisted", "model-only")
    ]
    traces = [run.report.results[0].trace for run in grid.runs]
    assert [bool(trace.routes) for trace in traces] == [True, False] * 4
    assert ["Be brief." in trace.prompt for trace in traces[1::2]] == [False, True] * 2
    assert lab.prompt == Prompt(model_only=True)


def test_every_format_shows_the_statistics_and_the_differing_case(lab):
    grid = run_comparison(lab, prompts={"<b>|x": lab.prompt})
    frame = grid.to_frame()
    assert (list(frame.accuracy), list(frame.false_moves)) == ([1, 2 / 3], [0, 1])
    assert [(case.id, results[0].passed, results[1].passed) for case, results in grid.differences] == [
        ("2", True, False)
    ]
    assert "66.7%" in str(grid) and "[2] unintended action: called servo" in str(grid) and r"<b>\|x" in str(grid)
    assert "<svg" in grid.to_html() and "comet 1" in grid.to_html() and "<b>|x" not in grid.to_html()
    assert json.loads(grid.to_json())["summary"]["differences"][0]["passed"] == [True, False]
    for name in ("grid.json", "grid.html", "grid.csv") * 2:
        grid.save(name)
    assert Grid.load("grid.json").to_text() == grid.to_text()


@pytest.mark.slow
def test_one_model_is_loaded_at_a_time_and_every_user_of_the_lab_model_works_afterwards(lab, backends):
    with Lab("embedded:own") as other_lab:
        for _ in range(2):
            assert run_comparison(lab, [*MODELS, "embedded:own"]).complete
        assert backends.load_order == ["own", "quiet", "eager"] * 2
        assert other_lab.ask("Hi").text == lab.ask("Hi").text == "It is icy."
    assert (backends.max_loaded, backends.loaded) == (1, ["own"])
    lab.close()
    assert backends.loaded == []


def test_the_lab_model_does_not_load_during_a_comparison(lab, backends):
    errors = []

    def ask_lab(name):
        with pytest.raises(ModelError, match="unloaded while models are compared") as error:
            lab.ask("Hi")
        errors.append(error)

    backends.on_request = ask_lab
    assert run_comparison(lab, "embedded:quiet").complete
    assert (len(errors), backends.max_loaded) == (3, 1)


@pytest.mark.slow
def test_memory_is_measured_for_each_model(backends):
    with Lab("embedded:90") as lab:
        grid = run_comparison(lab, ["embedded:150", "embedded:40", "embedded:90"])
    assert [run.report.memory_mb for run in grid.runs] == pytest.approx([150, 40, 90], abs=5)


def test_memory_is_not_reported_for_a_model_that_another_lab_holds(lab):
    with Lab("embedded:quiet"):
        assert "not measured" in run_comparison(lab, "embedded:quiet").to_markdown()


def test_a_model_that_fails_does_not_lose_the_other_results(lab, backends):
    def fail_eager(name):
        if name == "eager":
            raise ModelError("No reply.")

    backends.on_request = fail_eager
    grid = run_comparison(lab, ["embedded:broken", "embedded:eager", "embedded:quiet"])
    assert [row["stopped"] for row in grid.to_frame().to_dict("records")] == [
        "KeyError: 'rope_scaling'",
        "No reply.",
        "",
    ]
    assert list(grid.to_frame().accuracy.isna()) == [True, True, False]
    assert "Run 1 stopped after 0 of 3 cases: KeyError" in str(grid) and "<svg" in grid.to_html()


@pytest.mark.parametrize("reason", ["interrupted", "cancelled"])
@pytest.mark.slow
def test_a_stopped_comparison_resumes_without_loading_complete_models(lab, backends, reason):
    cancel = threading.Event()

    def stop_comparison(name):
        if backends.requests[-1] == ("eager", "2"):
            if reason == "interrupted":
                raise KeyboardInterrupt
            cancel.set()

    backends.on_request, models = stop_comparison, ["embedded:20", "embedded:eager", "embedded:quiet"]
    grid = run_comparison(lab, models, save="grid.json", cancel=cancel)
    assert (grid.stopped, [len(run.report.results) for run in grid.runs]) == (reason, [3, 2, 0])
    assert backends.loaded == []
    backends.on_request, backends.load_order, backends.requests = lambda name: None, [], []
    grid = run_comparison(lab, models, save="grid.json")
    assert backends.load_order == ["eager", "quiet"] and backends.requests[:2] == [("eager", "2"), ("quiet", "0")]
    assert Grid.load("grid.json").complete and grid.runs[0].report.memory_mb == pytest.approx(20, abs=5)
    assert "Reused from an earlier comparison: 1." in str(grid)


def test_a_changed_prompt_or_case_runs_again(lab, backends):
    for options in ({}, {}, {"prompts": {"current": Prompt(system="New.", model_only=True)}}, {"cases": CASES[1:]}):
        run_comparison(lab, "embedded:quiet", save="grid.html", **options)
    assert backends.load_order == ["own", "quiet", "quiet", "quiet"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": ["typo.yaml"]}, "typo.yaml"),
        ({"prompts": []}, "at least one prompt"),
        ({"modes": ["fast"]}, "assisted, model-only"),
        ({"models": ["embedded:quiet", "olama:x"]}, "Unknown model"),
        ({"models": []}, "list of model names"),
        ({"cases": [{"say": "Hi", "calls": ["missing"]}]}, "missing"),
        ({"save": "cases.json"}, "not a saved grid"),
        ({"save": "cases.json/grid.json"}, "Cannot write"),
    ],
)
def test_bad_input_is_reported_before_any_model_loads_or_unloads(lab, backends, options, message):
    with pytest.raises(InputError, match=message):
        run_comparison(lab, **options)
    assert backends.load_order == backends.loaded == ["own"]


def test_hailo_models_take_turns_on_the_device(tmp_path, monkeypatch):
    hefs = ("Qwen2.5-1.5B-Instruct", "Qwen2-1.5B-Instruct")
    board = fake_hailo_platform.install_fake_platform(monkeypatch, tmp_path, hefs=hefs)
    with Lab("hailo", [], config={"model_only": True, "cache_dir": tmp_path}) as lab:
        grid = run_comparison(lab, ["hailo:Qwen2-1.5B-Instruct", "hailo"])
        assert grid.complete and grid.to_markdown().count("on the Hailo") == 2
        assert lab.ask("Hi").text == "Hello."
    assert (board.llms, board.devices) == ([], [])


def test_a_server_is_asked_to_unload_each_model(tmp_path):
    handler = fake_servers.FakeHailoOllama("5.1.1", tmp_path)
    with (
        fake_servers.run_server(handler) as server,
        Lab(ScriptedModel(), [], config={"model_only": True, "base_url": server.url}) as lab,
    ):
        grid = run_comparison(lab, "hailo-ollama")
    assert grid.complete and "in the server" in str(grid) and handler.llm is None


def test_plot_labels_of_equal_points_do_not_overlap_and_slow_runs_get_a_log_axis():
    points = [Point(str(n), 0.05, 0.9, (0.8, 1), "assisted") for n in (1, 2, 3)] + [
        Point("4", 8, 0.4, (0.2, 0.6), "model-only")
    ]
    svg = ElementTree.fromstring(render_plot_svg(points))
    heights = [float(text.get("y")) for text in svg.findall("{*}text") if text.get("font-weight")]
    assert len(heights) == 4 and all(abs(a - b) >= 10 for a, b in combinations(heights, 2))
    assert "log scale" in "".join(svg.itertext())


def test_command_compares_and_resumes_without_loading_a_model(backends):
    arguments = ["-m", MODELS[0], "-m", MODELS[1], "--save", "grid.html", "--save", "grid.json"]
    result = run_command(*arguments)
    assert result.exit_code == 0 and "66.7%" in result.stdout
    result = run_command(*arguments, "--json", "--min-score", "0.9")
    assert result.exit_code == 1 and [row["model"] for row in json.loads(result.stdout)["summary"]["runs"]] == MODELS
    assert (backends.load_order, backends.max_loaded) == (["quiet", "eager"], 1)


def test_command_exits_with_1_if_its_first_model_fails(backends):
    result = run_command("-m", "embedded:broken", "-m", MODELS[0])
    assert result.exit_code == 1 and "100.0%" in result.stdout and "rope_scaling" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", "good.yaml", "--prompt", "typo.yaml"], "typo.yaml"),
        (["--prompt", "typo.yaml"], "typo.yaml"),
        (["--mode", "assisted", "--model-only"], "conflicts"),
        (["--mode", "assisted", "--compare", "old.json"], "single run"),
    ],
)
def test_command_rejects_bad_arguments_before_a_model_loads(backends, arguments, message):
    Prompt().save("good.yaml")
    with pytest.raises(InputError, match=message):
        run_command("-m", MODELS[0], *arguments)
    assert backends.load_order == []


def test_command_with_one_model_writes_a_report(backends):
    result = run_command("-m", MODELS[1], "--save", "report.json", "--save", "report.csv")
    assert result.exit_code == 0 and result.stdout.strip() == Report.load("report.json").to_text()
