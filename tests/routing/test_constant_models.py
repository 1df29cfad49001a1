"""The shipped suite measures the models: it fails when the one that decides is replaced by a constant answer."""

import pytest

from hailo_lab import Lab
from hailo_lab.evals import load_cases
from hailo_lab.routing.reranker import Prediction, Reranker
from hailo_lab.testing import ScriptedModel

LED_ON = 'rgb_led("on")'


@pytest.fixture(scope="module")
def led_cases():
    return [case for case in load_cases() if case.expect and case.expect.led]


def test_a_constant_language_model_fails_most_led_cases_in_model_only_mode(led_cases):
    model = ScriptedModel(lambda request: "Done." if request.messages[-1].part == "result" else LED_ON)
    report = Lab(model, config={"model_only": True}).evaluate(led_cases, progress=False)
    assert 0 < report.score < 0.3


@pytest.mark.slow
def test_a_constant_reranker_fails_most_led_cases(led_cases, monkeypatch):
    lab, predict = Lab(ScriptedModel(LED_ON)), Reranker.predict
    assert lab.evaluate(led_cases, progress=False).score > 0.6

    def predict_constant(reranker, encoding):
        return Prediction(encoding, predict(reranker, encoding).logits * 0 + 5)

    monkeypatch.setattr(Reranker, "predict", predict_constant)
    assert lab.evaluate(led_cases, progress=False).score < 0.3
