"""Runs a peer on cases, with hailo_lab's own tools, bench and scoring."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from hailo_lab.errors import InputError, ModelError
from hailo_lab.evals import Case, CaseResult
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.events import Call
from hailo_lab.registry import Registry
from hailo_lab.runtime.hub import fetch_hub_file

BENCHMARK_DIRECTORY = Path(__file__).parent

_TEMPLATE = """{{- if or .System .Tools }}<|im_start|>system
{{ if .System }}{{ .System }}

{{ end }}{{ if .Tools }}TOOL_PROMPT{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>{{ .Content }}</tool_response><|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ if .ToolCalls }}<tool_call>{{ "[" }}{{ range $i, $call := .ToolCalls }}{{ if $i }}, {{ end -}}
{"name": "{{ $call.Function.Name }}", "arguments": {{ $call.Function.Arguments }}}
{{- end }}]</tool_call>{{ else }}{{ .Content }}{{ end }}<|im_end|>
{{ end }}
{{- end }}<|im_start|>assistant
"""


def build_ollama_template(repo: str) -> str:
    """Return an Ollama template that supports `tools`, with the tool prompt from the model card of `repo`."""
    card = fetch_hub_file(repo, "README.md").read_text(encoding="utf-8")
    match = re.search(r'system_prompt = Template\("""(.*?)"""\)', card, re.S)
    if not match:
        raise ModelError(f"The model card of {repo} has no `system_prompt` template. Update build_ollama_template.")
    return _TEMPLATE.replace("TOOL_PROMPT", match[1].replace("{{ tools }}", "{{ json .Tools }}"))


def install_peers(venv: Path) -> Path:
    """Install requirements.txt into `venv` unless it is up to date, and return the path of its interpreter."""
    python, stamp_path = venv / "bin" / "python", venv / "requirements.txt"
    requirements = (BENCHMARK_DIRECTORY / "requirements.txt").read_text(encoding="utf-8")
    if not stamp_path.exists() or stamp_path.read_text(encoding="utf-8") != requirements:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "-r", BENCHMARK_DIRECTORY / "requirements.txt"], check=True
        )
        stamp_path.write_text(requirements, encoding="utf-8")
    return python


def run_peer(command: list[str], sandbox: Sandbox, cases: list[Case]) -> Iterator[CaseResult]:
    """Start peers_worker.py with `command`, and yield the result of each of `cases`."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        for case in cases:
            bench, tools = sandbox.create_environment(case)
            schemas = [
                {"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in tools
            ]
            exchange_message(worker, {"tools": schemas})
            turns, seconds, tokens = [], [], []
            for text in case.say:
                start_time = time.perf_counter()
                calls, final_message = run_peer_turn(worker, tools, text)
                seconds.append(time.perf_counter() - start_time)
                tokens.append(final_message["tokens"])
                # If the case scores calls, duplicates are removed, which favors the peer.
                turns.append([call for index, call in enumerate(calls) if not case.calls or call not in calls[:index]])
            result = sandbox.score_case(case, bench, turns)
            result.text, result.seconds, result.tokens = final_message["text"], fmean(seconds), fmean(tokens)
            yield result


def run_peer_turn(worker: "subprocess.Popen[str]", tools: Registry, text: str) -> tuple[list[Call], dict[str, Any]]:
    calls = []
    message = exchange_message(worker, {"say": text})
    while "call" in message:
        try:
            validated_call = tools.validate_call(message["call"], message["arguments"])
        except InputError as error:
            result = {"ok": False, "error": str(error)}
        else:
            result = tools.run_call(validated_call)
            calls.append(Call(validated_call.name, validated_call.arguments, result))
        message = exchange_message(worker, result.get("result", result))
    return calls, message


def exchange_message(worker: "subprocess.Popen[str]", message: Any) -> Any:
    assert worker.stdin and worker.stdout
    print(json.dumps(message, ensure_ascii=False), file=worker.stdin, flush=True)
    line = worker.stdout.readline()
    if not line:
        raise ModelError("peers_worker.py closed its stdout without a response. See its traceback above.")
    return json.loads(line)
