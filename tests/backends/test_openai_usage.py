"""A server's token counts are optional, so malformed ones do not fail a turn."""

import pytest
from fake_servers import run_server

from hailo_lab import Lab


@pytest.mark.parametrize(
    "usage", [[7], "none", {"prompt_tokens": "many", "completion_tokens": [2], "prompt_tokens_details": 3}]
)
def test_malformed_usage_is_ignored(usage):
    reply = {"choices": [{"delta": {"content": "Hello."}, "finish_reason": "stop"}], "usage": usage}
    with (
        run_server(lambda path, _: (200, {"data": [{"id": "tiny"}]} if path.endswith("/models") else reply)) as server,
        Lab("openai:tiny", [], config={"base_url": server.url, "model_only": True}) as lab,
    ):
        lab_reply = lab.ask("Good evening")
    assert (lab_reply.text, lab_reply.generated_tokens) == ("Hello.", 1)
