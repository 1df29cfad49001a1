"""The token budget of a prompt."""

from contextlib import closing

import pytest

from hailo_lab import Prompt
from hailo_lab.backends import Model
from hailo_lab.errors import InputError
from hailo_lab.events import Message
from hailo_lab.prompting.composer import Composer
from hailo_lab.prompting.history import Exchange, History
from hailo_lab.testing import ScriptedModel

EXCHANGES = [Exchange(f"Question {index}", text="word " * 20) for index in range(40)]


@pytest.fixture
def composer():
    with closing(Model(ScriptedModel(capacity=512))) as model:
        yield Composer([], Prompt(), model)


@pytest.mark.parametrize(
    ("model_name", "is_fixed"),
    [
        ("hailo", True),
        ("hailo:a.hef", True),
        ("hailo-ollama:qwen2", True),
        ("embedded", False),
        ("ollama:hailo", False),
    ],
)
def test_the_overflow_error_suggests_a_larger_context_only_if_it_is_adjustable(model_name, is_fixed):
    backend = ScriptedModel(capacity=512)
    backend.name = model_name
    with closing(Model(backend)) as model, pytest.raises(InputError, match="context holds 512") as raised:
        composer = Composer([], Prompt(), model)
        composer.compose_messages(composer.build_prefix(), [], Message("user", "word " * 500))
    assert ("is fixed" in str(raised.value)) == is_fixed
    assert ("HAILO_LAB_CONTEXT_SIZE" in str(raised.value)) != is_fixed


def test_the_oldest_exchanges_are_omitted_to_fit_the_context(composer):
    messages, token_limit = composer.compose_messages(
        composer.build_prefix(), EXCHANGES, Message("user", "Hi", "request")
    )
    questions = [message.content for message in messages if (message.role, message.part) == ("user", "history")]
    assert 0 < len(questions) < len(EXCHANGES) and token_limit >= 48
    assert questions == [exchange.user_text for exchange in EXCHANGES[-len(questions) :]]


def test_trimming_keeps_the_newest_exchanges_and_frees_tokens_for_more(composer):
    history, prefix = History(list(EXCHANGES)), composer.build_prefix()
    dropped_count = composer.trim_history(history, prefix)
    assert history.exchanges == EXCHANGES[dropped_count:] != []
    history.exchanges += EXCHANGES[:2]
    assert composer.trim_history(history, prefix) == 0
