"""A saved report is never lost, mixed with another run, or impossible to open."""

import threading

import pytest

from hailo_lab import Lab, LabError
from hailo_lab.errors import ModelError
from hailo_lab.evals import CaseResult, Report, load_cases
from hailo_lab.runtime import files
from hailo_lab.testing import ScriptedModel

CASES = [{"say": f"Tell me about comet {number}", "calls": []} for number in range(5)]


def run_eval(text, path, cases=CASES, stop_after=None, config=None, edit=lambda lab: None, **options):
    cancel = threading.Event()
    with Lab(ScriptedModel(text), config={"model_only": True} | (config or {})) as lab:
        edit(lab)
        options["on_result"] = lambda _, finished_count, total: finished_count == stop_after and cancel.set()
        return lab.evaluate(cases, save=path, cancel=cancel, progress=False, **options)


def get_texts(report):
    return [result.text for result in report.results]


@pytest.mark.parametrize("name", ["run.json", "run.html", "run.csv", "run"])
@pytest.mark.parametrize("failing_index", [0, 3])
def test_a_finished_report_survives_until_its_replacement_is_complete(tmp_path, name, failing_index):
    def generate_answer(request):
        return ModelError("No reply.") if f"comet {failing_index}" in request.messages[-1].content else "Second."

    path = tmp_path / name
    run_eval("First.", path, CASES[1:])
    original = path.read_bytes()
    if failing_index:
        assert not run_eval(generate_answer, path).complete
    else:
        with pytest.raises(ModelError):
            run_eval(generate_answer, path)
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (original, 2 if failing_index else 1)
    assert get_texts(run_eval("Third.", path)) == ["Second."] * failing_index + ["Third."] * (5 - failing_index)
    assert path.read_bytes() != original and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "resumed_count"),
    [
        ({"config": {"servo_max_angle": 45}}, 0),
        ({"config": {"max_iterations": 2}}, 0),
        pytest.param({"config": {"model_only": False}}, 0, marks=pytest.mark.slow),
        ({"edit": lambda lab: setattr(lab.tools["weather"], "answer", "{result}!")}, 0),
        ({"edit": lambda lab: setattr(lab.tools["math"], "run", lambda arguments: 1)}, 0),
        ({"loose": True}, 0),
        ({"config": {"port": 8123, "log_level": "info", "model_timeout": 500}}, 2),
    ],
)
def test_a_run_resumes_only_if_nothing_that_affects_results_changed(tmp_path, change, resumed_count):
    run_eval("First.", tmp_path / "run.json", stop_after=2)
    assert get_texts(run_eval("Second.", tmp_path / "run.json", **change)).count("First.") == resumed_count


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("home.htm", "<!doctype html><title>Home</title>"),
        ("cases.csv", "say,tool\nHi,"),
        ("package.json", '{"version": 1}'),
    ],
)
def test_a_file_that_is_not_a_report_is_never_overwritten(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content)
    for save in (Report().save, lambda path: run_eval("Hi.", path)):
        with pytest.raises(LabError, match="not a saved report"):
            save(path)
    assert path.read_text() == content


@pytest.mark.parametrize("name", ["run.json", "run.yaml"])
def test_a_report_above_the_limit_for_input_files_opens(tmp_path, name):
    result = CaseResult(case=load_cases(CASES)[0], passed=True, output="x" * files.MAX_FILE_BYTES)
    Report(total=1, results=[result]).save(tmp_path / name)
    assert Report.load(tmp_path / name).results == [result]


def test_a_report_with_version_1_0_opens(tmp_path):
    (tmp_path / "run.json").write_text('{"version": 1.0, "report": {"model": "tiny"}}')
    assert Report.load(tmp_path / "run.json").model == "tiny"


def test_an_unpaired_surrogate_from_the_model_is_saved_as_a_replacement_character(tmp_path):
    report = run_eval("Look \ud83c up.", tmp_path / "run.json")
    assert get_texts(Report.load(tmp_path / "run.json")) == ["Look \ufffd up."] * 5
    assert "\ufffd" in report.to_csv()


def test_the_score_is_not_recomputed_after_every_case(tmp_path, monkeypatch):
    visit_counts = []
    count_passed = Report.passed.fget
    monkeypatch.setattr(Report, "passed", property(lambda r: visit_counts.append(len(r.results)) or count_passed(r)))
    monkeypatch.setattr("hailo_lab.evals.checkpoint._INTERVAL_FACTOR", 1e9)
    with Lab(ScriptedModel("Hi."), [], config={"model_only": True}) as lab:
        lab.evaluate(CASES * 20, save=tmp_path / "run.json", progress=False)
    assert 0 < sum(visit_counts) < 10 * 100
