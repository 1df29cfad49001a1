"""Checks the assumptions that the `hailo` backend makes about HailoRT, by calling the device's `LLM` directly."""

from collections.abc import Callable
from importlib import import_module
from time import perf_counter
from typing import Any

from hailo_lab.backends import Model
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.errors import ModelError
from hailo_lab.events import Message
from hailo_lab.hailo_device import translate_hailort_errors

COUNT_REQUEST = "Count from 1 to 100, with commas between the numbers."
_PASS_TOKENS = 96


def run_probe(probe: Callable[[Any], str], model: Model) -> str:
    """Run `probe` on an empty context of the `LLM` of `model`, which must be a `HailoBackend`."""
    backend: Any = model.backend
    llm = backend._llm
    with translate_hailort_errors("finish the check"):
        if backend._context.completion is not None:
            raise ModelError("Not checked: the device has not answered since an earlier request timed out.")
        llm.clear_context()
        llm.set_stop_tokens(list(backend._context.end_tokens))
        return probe(llm)


def _require(is_confirmed: bool, observation: str, assumption: str) -> str:
    if not is_confirmed:
        raise ModelError(f"{observation} Expected {assumption}.")
    return observation


def _render_prompt(llm: Any, text: str = COUNT_REQUEST) -> str:
    return ChatTemplate(llm.prompt_template()).render_prompt([Message("user", text)])


def _start_generation(llm: Any, prompt: str, max_tokens: int) -> Any:
    return llm.generate(prompt=prompt, max_generated_tokens=max_tokens, do_sample=False, frequency_penalty=1.0)


def _generate_tokens(llm: Any, prompt: str, max_tokens: int) -> tuple[list[str], str]:
    """Return the generated tokens and the name of the final status."""
    with _start_generation(llm, prompt, max_tokens) as completion:
        return list(completion), completion.generation_status.name


def _check_capacity(llm: Any) -> str:
    capacity = llm.max_context_capacity()
    return _require(capacity >= 2048, f"The context holds {capacity} tokens.", "at least 2048")


def _check_end_token(llm: Any) -> str:
    tokens, status = _generate_tokens(llm, _render_prompt(llm, "Say hello, and nothing else."), 100)
    is_confirmed = tokens[-1] in llm.get_stop_tokens() and len(llm.tokenize(tokens[-1])) == 1
    return _require(is_confirmed, f"The reply ended with {tokens[-1]!r} ({status}).", "a single end token, as text")


def _check_token_limit(llm: Any) -> str:
    tokens, status = _generate_tokens(llm, _render_prompt(llm), 3)
    observation = f"With an empty recovery sequence, a limit of 3 gave {tokens} ({status})."
    return _require((len(tokens), status) == (3, "MAX_TOKENS_REACHED"), observation, "3 tokens and MAX_TOKENS_REACHED")


def _check_raw_prompts(llm: Any) -> str:
    expected = 0
    for prompt in (_render_prompt(llm), " and then"):
        expected += len(llm.tokenize(prompt)) + len(_generate_tokens(llm, prompt, 2)[0])
    actual = llm.get_context_usage_size()
    return _require(
        actual == expected, f"Two prompts and replies left {actual} tokens in the context.", f"their sum, {expected}"
    )


def _check_greedy_decoding(llm: Any) -> str:
    first, _ = _generate_tokens(llm, _render_prompt(llm), 8)
    llm.clear_context()
    second, _ = _generate_tokens(llm, _render_prompt(llm), 8)
    return _require(first == second, f"Two replies: {''.join(first)!r} and {''.join(second)!r}.", "equal replies")


def _check_stop_token(llm: Any) -> str:
    llm.set_stop_tokens([*llm.get_stop_tokens(), ","])
    tokens, status = _generate_tokens(llm, _render_prompt(llm), 40)
    is_confirmed = "," in tokens and tokens.index(",") == len(tokens) - 1
    return _require(
        is_confirmed,
        f"With the stop token ',', the reply was {''.join(tokens)!r} ({status}).",
        "it to end at the first comma",
    )


def _check_read_timeout(llm: Any) -> str:
    timeout_count, token, start_time = 0, None, perf_counter()
    with _start_generation(llm, _render_prompt(llm), 1) as completion:
        while token is None and perf_counter() - start_time < 30:
            try:
                token = completion.read(timeout_ms=10)
            except import_module("hailo_platform").HailoRTException as error:
                if type(error).__name__ != "HailoRTTimeout":
                    raise
                timeout_count += 1
    observation = f"Read {token!r} after {timeout_count} timeouts of 10 ms."
    return _require(token is not None and timeout_count > 0, observation, "a token after at least one timeout")


def _check_prefill_width(llm: Any) -> str:
    seconds = {}
    for token_count in (20, _PASS_TOKENS - 6, _PASS_TOKENS + 6):
        llm.clear_context()
        start_time = perf_counter()
        _generate_tokens(llm, " the" * token_count, 1)
        seconds[token_count] = perf_counter() - start_time
    short_pass, full_pass, two_passes = seconds.values()
    observation = "Read " + ", ".join(f"{count} tokens in {value:.2f} s" for count, value in seconds.items()) + "."
    return _require(full_pass < 1.4 * short_pass < two_passes, observation, f"one pass for each {_PASS_TOKENS} tokens")


def _check_snapshot(llm: Any) -> str:
    _generate_tokens(llm, _render_prompt(llm), 1)
    start_time = perf_counter()
    state = bytes(llm.save_context())
    save_seconds = perf_counter() - start_time
    expected, _ = _generate_tokens(llm, " 2,", 4)
    llm.clear_context()
    start_time = perf_counter()
    llm.load_context(state)
    load_seconds = perf_counter() - start_time
    actual, _ = _generate_tokens(llm, " 2,", 4)
    observation = (
        f"{len(state) / 1e6:.1f} MB, saved in {save_seconds:.2f} s and loaded in {load_seconds:.2f} s; "
        f"continued with {actual}."
    )
    return _require(actual == expected, observation, f"{expected}, as before the snapshot was loaded")


def _check_error_status(llm: Any) -> str:
    try:
        with translate_hailort_errors("generate"):
            llm.generate(prompt="Hi", temperature=0, max_generated_tokens=1).release()
    except ModelError as error:
        return _require(
            "status 2)" in str(error), f"temperature=0 raised {type(error.__cause__).__name__}.", "status 2"
        )
    raise ModelError("temperature=0 was accepted. Expected status 2.")


PROBES: dict[str, Callable[[Any], str]] = {
    "Capacity": _check_capacity,
    "End token": _check_end_token,
    "Token limit": _check_token_limit,
    "Raw prompts": _check_raw_prompts,
    "Greedy": _check_greedy_decoding,
    "Stop token": _check_stop_token,
    "Read timeout": _check_read_timeout,
    "Prefill width": _check_prefill_width,
    "Snapshot cost": _check_snapshot,
    "Error status": _check_error_status,
}
UNCHECKED = {
    "Device loss": "that a stalled or disconnected device is reported without a hang needs a device fault.",
    "Second model": "HailoRT 5.1.1 has no guard against a second language model, so loading one is unsafe.",
    "Server reset": "that hailo-ollama recovers from a failed load needs a failure, which can crash 5.1.1.",
    "Whisper": "speech beside the language model needs a second HEF. `hailo-lab chat --voice` tries it.",
}
"""The assumptions that no check covers, each with the reason."""
