"""Cases that set and expect the state of added devices."""

import gpiozero as gz
import pytest

from hailo_lab import Lab
from hailo_lab.errors import InputError
from hailo_lab.evals import Report, case_from_turns, dump_cases, load_cases
from hailo_lab.testing import ScriptedModel


@pytest.fixture
def lab():
    def answer_request(request):
        is_result = "set_lamp:" in request.messages[-1].content or request.messages[-1].role == "tool"
        return "Done." if is_result else '{"name": "set_lamp", "arguments": {"percent": 40}}'

    with Lab(ScriptedModel(answer_request), [], config={"model_only": True}) as lab:
        lab.add_device("lamp", gz.PWMLED, 23)
        lab.add_device("Hatch switch", gz.Button, 4)
        yield lab


@pytest.mark.parametrize(
    ("case", "why", "false_move"),
    [
        ({"expect": {"devices": {"lamp": 40}}}, "", False),
        ({"expect": {"devices": {"lamp": {"above": 30}}}}, "", False),
        ({"expect": {"devices": {"lamp": 50}}}, "lamp is 40, expected 50", False),
        ({"expect": {}}, "lamp is 40, expected 0", True),
        ({"start": {"devices": {"lamp": 40}}, "expect": {}}, "", False),
        (
            {"start": {"devices": {"Hatch switch": "on"}}, "expect": {"devices": {"lamp": 40, "Hatch switch": 1}}},
            "",
            False,
        ),
    ],
)
def test_case_is_scored_by_device_state_on_its_own_bench(lab, tmp_path, case, why, false_move):
    (result,) = lab.evaluate([{"say": "Dim it", **case}], save=tmp_path / "report.json").results
    assert (result.passed, result.why, result.false_move) == (not why, why, false_move)
    assert lab.bench.state()["devices"] == {"lamp": 0, "Hatch switch": False}
    assert Report.load(tmp_path / "report.json").results[0].case.key == result.case.key


@pytest.mark.parametrize("key", ["start", "expect"])
@pytest.mark.parametrize("values", [{"crane": 1}, {"lamp": 200}])
def test_unknown_device_or_invalid_value_is_rejected(lab, key, values):
    with pytest.raises(InputError, match=next(iter(values))):
        lab.evaluate([{"say": "Dim it", "expect": {}, key: {"devices": values}}])


def test_case_from_a_turn_expects_the_device_change(lab, tmp_path):
    (tmp_path / "cases.yaml").write_text(dump_cases([case_from_turns([lab.ask("Dim it")])]))
    (case,) = load_cases(tmp_path / "cases.yaml")
    assert case.expect.devices == {"lamp": 40}
    assert lab.evaluate([case]).results[0].passed
