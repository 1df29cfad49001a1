"""The fake `hailo_platform` rejects the same misuse as HailoRT."""

import fake_hailo_platform
import pytest
from fake_hailo_platform import HailoRTException
from fake_models import ScriptedTokenModel

PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(params=[(5, 1, 1), (5, 2, 0)])
def llm(request, tmp_path):
    _, genai = fake_hailo_platform.create_modules(
        fake_hailo_platform.Board(request.param, ScriptedTokenModel(lambda user_text: 'a {"b"} c d e f'))
    )
    return genai.LLM(genai.VDevice(), str(fake_hailo_platform.write_hef(tmp_path / "model.hef")))


@pytest.mark.parametrize(
    "options", [{"temperature": 0, "do_sample": False}, {"frequency_penalty": 0}, {"top_k": 0}, {"top_p": 2}]
)
def test_invalid_sampling_parameters_are_rejected(llm, options):
    with pytest.raises(HailoRTException):
        llm.generate(PROMPT, **options)


def test_accepted_arguments_depend_on_the_version(llm):
    system = [{"role": "system", "content": "Hi"}]
    llm.generate_all(system)
    for works_before_5_2, call in [
        (True, lambda: llm.generate(PROMPT, 0.5).release()),
        (True, lambda: llm.generate(system).release()),
        (False, lambda: llm.generate(PROMPT, max_generated_tokens=0).release()),
    ]:
        if works_before_5_2 == (llm.board.version < (5, 2)):
            call()
        else:
            with pytest.raises((TypeError, HailoRTException)):
                call()


@pytest.mark.parametrize(
    ("stops", "limit", "expected"),
    [
        (["<|im_end|>", "}"], 99, 'a {"b"} c d e f<|im_end|>'),
        (['"}'], 99, 'a {"b"}'),
        (["<|im_end|>"], 1, "a<|im_end|>"),
        (["<|im_end|>"], 9, 'a {"b"} c d e f<|im_end|><|im_end|>'),
    ],
)
def test_stop_sequences_match_tokens_and_stay_in_the_context(llm, stops, limit, expected):
    llm.set_stop_tokens(stops)
    assert llm.generate_all(PROMPT, max_generated_tokens=limit) == expected
    assert llm.context == PROMPT + expected and llm.pending


def test_one_completion_at_a_time_and_an_abort_keeps_unread_tokens(llm):
    with llm.generate(PROMPT) as completion:
        assert completion.read() == "a"
        with pytest.raises(AssertionError):
            llm.generate(PROMPT)
    assert llm.context == PROMPT + 'a {"b<|im_end|>' and not hasattr(completion, "generation_status")


def test_overflow_is_silent_and_passes_are_counted(llm):
    llm.generate_all("a " * 2100 + PROMPT, max_generated_tokens=2)
    assert llm.get_context_usage_size() > llm.max_context_capacity() and llm.board.has_overflowed
    assert (llm.board.pass_count, llm.board.step_count) == (22, 1)
