"""Chat templates, which convert messages to the raw text that a model was trained on."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hailo_lab.backends.protocol import Chat, Request, ToolDefinition, to_chat
from hailo_lab.errors import ModelError
from hailo_lab.events import Message

_SENTINEL = "\x00end"
_GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})")  # It only marks text for training.


def _raise_template_error(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatTemplate:
    """A model's Jinja chat template. `bos` and `eos` are the text of its BOS and EOS tokens."""

    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # As in transformers. Jinja's own filter sorts keys and escapes HTML characters.
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        # Llama's template prints the date. A constant date keeps the prefix byte-identical.
        functions = {"raise_exception": _raise_template_error, "strftime_now": datetime(2025, 1, 1).strftime}
        variables = {"bos_token": bos, "eos_token": eos, "enable_thinking": False}
        try:
            self._template = environment.from_string(_GENERATION_TAG.sub(r"\1with", source), variables | functions)
        except TemplateError as error:
            raise ModelError(f"Cannot parse the model's chat template ({error}). Choose another model.") from error

    def render_chat(
        self, chat: list[dict[str, Any]], tools: Sequence[ToolDefinition] = (), *, add_generation_prompt: bool = True
    ) -> str:
        """Return the template's output for `chat`, a list of messages in the OpenAI format."""
        try:
            return self._template.render(
                messages=chat, tools=list(tools) or None, add_generation_prompt=add_generation_prompt
            )
        except (TemplateError, TypeError) as error:
            raise ModelError(f"The model's chat template rejected the conversation: {error}") from error

    def render_prompt(
        self, messages: Sequence[Message], opening: str = "", tools: Sequence[ToolDefinition] = ()
    ) -> str:
        """Return the prompt for `messages`, with `opening` prefilled. With `tools`, results have the role `tool`."""
        chat = to_chat(messages)
        for message, fields in zip(messages, chat, strict=True):
            if tools and message.part == "result":
                fields["role"] = "tool"
        try:
            text = self.render_chat(chat, tools)
        except ModelError:
            if len(messages) < 2 or messages[0].role != "system":
                raise
            # Some templates, such as Gemma's, have no system role.
            merged = Message("user", f"{messages[0].content}\n\n{messages[1].content}")
            return self.render_prompt([merged, *messages[2:]], opening, tools)
        # DeepSeek's template always opens a <think> block, so it is closed here.
        return text + ("\n</think>\n\n" if text.endswith("<think>\n") else "") + opening

    def render_prefix(self, request: Request) -> str:
        """Return the text that starts every prompt with the same first `request.prefix_message_count` messages."""
        messages = [*request.messages[: request.prefix_message_count], Message("user", _SENTINEL)]
        if not request.prefix_message_count:
            return ""
        return self.render_prompt(messages, tools=request.tools).partition(_SENTINEL)[0]


class InferredTemplate:
    """A chat template inferred from a server's `render_chat` output. It is queried once, so the prefix is stable."""

    def __init__(self, render_chat: Callable[[Chat], str]) -> None:
        def find_separators(*roles: str) -> list[str]:
            text = render_chat([{"role": role, "content": f"@@{index}@@"} for index, role in enumerate(roles)])
            parts = re.split(r"@@(\d)@@", text)
            return parts[::2] if parts[1::2] == [str(index) for index in range(len(roles))] else []

        separators = find_separators("user", "assistant", "user")
        if not any(separator.strip() for separator in separators):
            raise ModelError("The model's template does not delimit messages. Choose an instruct or chat model.")
        self._start, reply_prefix, self.turn_end, generation_prompt = separators
        self._role_prefixes = {"assistant": reply_prefix, "user": self.turn_end}
        # Mistral's template moves the system message to the last turn, and others drop it.
        self._system_affixes = find_separators("system", "user", "assistant", "user")[:2]
        # The prefix of an earlier reply has no reasoning block, so it skips reasoning in gpt-oss and DeepSeek.
        if reply_prefix.startswith(generation_prompt) or generation_prompt.rstrip().endswith("<think>"):
            generation_prompt = reply_prefix
        self._generation_prompt = generation_prompt

    def render_prompt(self, messages: Sequence[Message], opening: str = "") -> str:
        """Return the prompt for `messages`, with `opening` prefilled as the start of the reply."""
        text = self._start
        if self._system_affixes and messages[0].role == "system":
            text, messages = messages[0].content.join(self._system_affixes), messages[1:]
        turns = groupby(messages, lambda message: "assistant" if message.role == "assistant" else "user")
        for index, (role, group) in enumerate(turns):
            text += self._role_prefixes[role] if index or role == "assistant" else ""
            text += "\n\n".join(message.content for message in group)
        return text + self._generation_prompt + opening
