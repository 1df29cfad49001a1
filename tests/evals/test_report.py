"""Statistics, saving and the views of a report."""

import json

import pytest

from hailo_lab import LabError
from hailo_lab.evals import CaseResult, Report, load_cases


def make_report(passes, **fields):
    cases = load_cases([{"say": f"case {index}", "expect": {"servo": 5}} for index in range(len(passes))])
    results = [
        CaseResult(case=case, passed=bool(passed), seconds=index + 1, tokens=4, **fields)
        for index, (case, passed) in enumerate(zip(cases, passes, strict=True))
    ]
    return Report(total=len(results), results=results)


def test_statistics_are_computed_from_the_results():
    report = make_report([1] * 15 + [0] * 5)
    assert (report.score, report.by_kind, report.latency[50], report.tokens) == (0.75, {"servo": (15, 20)}, 10.5, 4)
    assert report.interval == pytest.approx((0.5313, 0.8881), abs=1e-4)
    assert "0% right" in repr(Report(total=3))


def test_an_insignificant_gain_is_no_clear_difference():
    comparison = make_report([1] * 15 + [0] * 5).compare(make_report([0] + [1] * 16 + [0] * 3))
    assert (comparison.verdict, comparison.before.passed, comparison.after.passed) == ("no clear difference", 15, 16)
    assert [[r.case.say[0] for r in side] for side in (comparison.broken, comparison.fixed)] == [
        ["case 0"],
        ["case 15", "case 16"],
    ]
    for view in (repr(comparison), comparison._repr_html_()):
        assert "No clear difference" in view and "case 16" in view and "case 17" not in view


@pytest.mark.parametrize(
    ("fixed", "broken", "p_value", "verdict"),
    [
        (0, 0, 1, "no clear difference"),
        (3, 3, 1, "no clear difference"),
        (4, 0, 1 / 16, "no clear difference"),
        (5, 0, 1 / 32, "better"),
        (1, 7, 10 / 256, "worse"),
        (2000, 0, 0, "better"),
    ],
)
def test_the_verdict_follows_the_mcnemar_p_value(fixed, broken, p_value, verdict):
    comparison = make_report([1] + [0] * fixed + [1] * broken).compare(make_report([1] + [1] * fixed + [0] * broken))
    assert (comparison.p_value, comparison.verdict) == (pytest.approx(p_value), verdict)


def test_comparison_is_by_content_on_the_shared_cases():
    later = make_report([1, 0, 1])
    later.results.reverse()
    comparison = make_report([1, 0]).compare(later)
    assert (comparison.after.total, comparison.fixed, comparison.broken) == (2, [], [])
    with pytest.raises(LabError, match="no case in common"):
        Report().compare(later)


def test_a_comparison_names_both_models():
    before, after = make_report([1]), make_report([0])
    before.model, after.model = "ollama:small", "ollama:large"
    for view in (repr(before.compare(after)), before.compare(after)._repr_html_()):
        assert view.index("ollama:small") < view.index("ollama:large")


def test_a_report_is_saved_as_versioned_json(tmp_path):
    report, path = make_report([1, 0], text="é\n💡"), tmp_path / "report.json"
    report.save(path)
    assert Report.load(path).model_dump() == report.model_dump()
    assert list(report.to_frame()["passed"]) == [True, False]
    data = json.loads(path.read_text(encoding="utf-8"))
    assert (data["version"], data["summary"]["score"]) == (1, 0.5)
    path.write_text(json.dumps(data | {"version": 2}))
    with pytest.raises(LabError, match="format version 2"):
        Report.load(path)


def test_the_page_escapes_markup_and_requests_no_other_file(tmp_path, browser):
    markup = '<b>red</b> <img src="x.png"> 3<5'
    make_report([0], why=markup, output=markup, text=markup, stage="parse").save(tmp_path / "report.html")
    page, requested_urls = browser.new_page(), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    page.click("summary")
    assert page.inner_text("body").count(markup) == 3 and len(requested_urls) == 1


def test_only_the_exports_list_more_than_30_failures():
    report = make_report([0] * 32)
    assert all("and 2 more" in view and "case 31" not in view for view in (repr(report), report._repr_html_()))
    assert all("case 31" in view for view in (report.to_text(), report.to_html()))
