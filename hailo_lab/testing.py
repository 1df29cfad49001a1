"""Test your own tools with no language model."""

import re
import time
from collections.abc import Callable, Generator

from hailo_lab.backends import Request
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.events import Usage

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

type Answer = str | BaseException | Callable[[Request], str | BaseException]


class ScriptedModel:
    """A backend that returns `answers` in order, and then repeats the last one.

    The reranker still chooses the tool and most arguments. In model-only mode, the answers decide every call:

        lab = Lab(ScriptedModel('{"name": "pump", "arguments": {"on": true}}', "Done."), tools=[pump])
        lab.prompt.model_only = True

    Args:
        answers: Each is text, an exception to raise, or a function of the `Request` that returns one of those.
        capacity: The context size in tokens. A token is four characters.
        delay: The seconds before each token.
        supports_prefill: The backend honors `Request.opening`, so an answer must leave that opening out.

    Attributes:
        requests: Every request so far.
    """

    name = family = "scripted"
    markers: tuple[str, ...] = ("<|im_start|>", "<|im_end|>")
    parallel = 1

    def __init__(
        self, *answers: Answer, capacity: int = 2048, delay: float = 0.0, supports_prefill: bool = False
    ) -> None:
        self.answers: list[Answer] = list(answers) or [""]
        self.capacity, self.delay, self.supports_prefill = capacity, delay, supports_prefill
        self.requests: list[Request] = []
        self.template = ChatTemplate(CHATML)

    def count(self, text: str) -> int:
        """Return the number of tokens in `text`."""
        return -(-len(text) // 4)

    def generate(self, request: Request) -> Generator[str | Usage]:
        """Yield the next answer one token at a time, and then its `Usage`."""
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, BaseException):
            raise answer
        tokens = re.findall(r".{1,4}", answer, re.S)
        for token in tokens[: request.max_tokens]:
            time.sleep(self.delay)
            yield token
        prompt, token_count = self.template.render_prompt(request.messages, request.opening), len(tokens)
        yield Usage(
            prompt,
            self.count(prompt),
            generated_tokens=min(token_count, request.max_tokens),
            finish="length" if token_count > request.max_tokens else "stop",
        )

    def close(self) -> None:
        """Do nothing: a script holds no resource."""
