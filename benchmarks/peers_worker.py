"""Runs one peer in the peers' venv: `python peers_worker.py PEER URL MODEL`.

It exchanges JSON lines with peers_driver.py, which runs the tools. {"tools"} starts a conversation, and {"say"} starts
a turn. The worker sends {"call", "arguments"} for each call and reads its result. {"text", "tokens"} ends the turn.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

MAX_STEPS = 3
"""The maximum number of model passes in a turn: a call, a correction or a dependent call, and the answer."""

ToolSchemas = list[dict[str, Any]]
TurnRunner = Callable[[str], tuple[str, int]]


def send_message(message: dict[str, Any]) -> None:
    print(json.dumps(message, default=str), file=sys.__stdout__, flush=True)


def call_tool(name: str, /, **arguments: Any) -> str:
    send_message({"call": name, "arguments": arguments})
    return sys.stdin.readline().strip()


def create_ollama_loop(url: str, model: str, tools: ToolSchemas) -> TurnRunner:
    """Create the loop of Ollama's guide: one pass with native `tools`, the calls, and one pass for the answer.

    The guide's open-ended loop scores lower, because this model keeps generating calls, as it does in pydantic-ai.
    """
    import ollama

    messages: list[Any] = []
    chat = partial(ollama.Client(url).chat, model, tools=[{"type": "function", "function": tool} for tool in tools])

    def run_turn(text: str) -> tuple[str, int]:
        messages.append({"role": "user", "content": text})
        responses = [chat(messages)]
        if calls := responses[0].message.tool_calls:
            messages.append(responses[0].message)
            for tool_call in calls:
                result = call_tool(tool_call.function.name, **tool_call.function.arguments)
                messages.append({"role": "tool", "tool_name": tool_call.function.name, "content": result})
            responses.append(chat(messages))
        messages.append({"role": "assistant", "content": responses[-1].message.content or ""})
        return messages[-1]["content"], sum(response.eval_count or 0 for response in responses)

    return run_turn


def create_pydantic_ai_agent(url: str, model: str, tools: ToolSchemas) -> TurnRunner:
    """Create an `Agent` on `OllamaModel`, with `Tool.from_schema`."""
    from pydantic_ai import Agent, Tool, capture_run_messages
    from pydantic_ai.exceptions import AgentRunError
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.usage import RunUsage, UsageLimits

    agent = Agent(
        OllamaModel(model, provider=OllamaProvider(base_url=f"{url}/v1")),
        model_settings={"temperature": 0},
        tools=[
            Tool.from_schema(
                partial(call_tool, tool["name"]), tool["name"], tool["description"], tool["parameters"], sequential=True
            )
            for tool in tools
        ],
    )
    history: list[Any] = []

    def run_turn(text: str) -> tuple[str, int]:
        usage, limits = RunUsage(), UsageLimits(request_limit=MAX_STEPS)
        with capture_run_messages() as messages:
            try:
                answer = agent.run_sync(text, message_history=history, usage=usage, usage_limits=limits).output
            except AgentRunError as error:  # The calls before the error are still scored.
                answer = str(error)
        history[:] = messages
        return answer, usage.output_tokens

    return run_turn


def create_smolagents_agent(url: str, model: str, tools: ToolSchemas) -> TurnRunner:
    """Create a `ToolCallingAgent` on `LiteLLMModel`, with the larger context that its prompt needs."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Otherwise importing litellm downloads a price list.
    from smolagents import AgentError, LiteLLMModel, Tool, ToolCallingAgent

    def convert_tool(tool: dict[str, Any]) -> Any:
        required = tool["parameters"].get("required", [])
        inputs = {
            name: {"type": "any", "description": "", **schema} | ({} if name in required else {"nullable": True})
            for name, schema in tool["parameters"]["properties"].items()
        }
        fields = {"name": tool["name"], "description": tool["description"], "inputs": inputs, "output_type": "string"}
        forward = {"forward": staticmethod(partial(call_tool, tool["name"])), "skip_forward_signature_validation": True}
        return type(tool["name"], (Tool,), fields | forward)()

    llm = LiteLLMModel(f"ollama_chat/{model}", api_base=url, num_ctx=8192, temperature=0)
    # After `max_steps`, the agent runs one more pass for the answer.
    agent = ToolCallingAgent(
        [*map(convert_tool, tools)], llm, max_steps=MAX_STEPS - 1, max_tool_threads=1, verbosity_level=-1
    )

    def run_turn(text: str) -> tuple[str, int]:
        previous_step_count = len(agent.memory.steps)
        try:
            answer = agent.run(text, reset=False)
        except AgentError as error:
            answer = error
        usages = [getattr(step, "token_usage", None) for step in agent.memory.steps[previous_step_count:]]
        return str(answer), sum(usage.output_tokens for usage in usages if usage)

    return run_turn


PEERS = {"ollama": create_ollama_loop, "pydantic-ai": create_pydantic_ai_agent, "smolagents": create_smolagents_agent}

if __name__ == "__main__":
    peer, url, model = sys.argv[1:]
    sys.stdout = sys.stderr
    while line := sys.stdin.readline():
        request = json.loads(line)
        if "tools" in request:
            run_turn = PEERS[peer](url, model, request["tools"])
            send_message({})
        else:
            text, tokens = run_turn(request["say"])
            send_message({"text": text, "tokens": tokens})
