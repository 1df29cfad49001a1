"""Token counts and control tokens for models whose tokenizer is on a server or device."""

import json
import re
from collections.abc import Callable
from typing import Any

COMMON_CONTROL_TOKENS = (
    *("<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    *("<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>"),
)
"""Control tokens of the Mistral and Gemma families. Tokens of the form `<|name|>` are escaped for every model."""

_CONTROL_TOKEN_TYPE = 3
_LETTERS = r"(?<![A-Za-z])[A-Z]?[a-z]{1,5}|[A-Z]?[a-z]{1,3}|[A-Z]{1,2}"  # Long words split into short tokens.
_PUNCTUATION = r'"[:,]|[({]"|[!-/:-@\[-`{-~]'
_TOKEN_PATTERN = re.compile(rf"<\|\w{{1,20}}\|>| ?(?:{_LETTERS}|{_PUNCTUATION})|.", re.S)


def make_encodable(text: str) -> str:
    """Replace each lone surrogate in `text`, which UTF-8 cannot encode, with "?"."""
    return text.encode(errors="replace").decode()


def estimate_token_count(text: str) -> int:
    """Overestimate the token count of `text`: one token per short word, digit, punctuation mark or other byte."""
    return len(_TOKEN_PATTERN.findall(text.encode(errors="replace").decode("latin-1")))


def list_control_tokens(metadata: dict[str, Any]) -> tuple[str, ...]:
    """Return the control tokens in GGUF `metadata`."""
    tokens, types = metadata.get("tokenizer.ggml.tokens") or (), metadata.get("tokenizer.ggml.token_type") or ()
    pairs = zip(tokens, types, strict=False)
    return tuple(token for token, kind in pairs if kind == _CONTROL_TOKEN_TYPE and not token.startswith("<unused"))


def make_token_counter(metadata: dict[str, Any]) -> Callable[[str], int]:
    """Return a function that counts tokens with the BPE vocabulary in GGUF `metadata`, or else estimates them."""
    if metadata.get("tokenizer.ggml.model") != "gpt2" or not metadata.get("tokenizer.ggml.merges"):
        return estimate_token_count
    from tokenizers import Tokenizer

    vocabulary = {token: token_id for token_id, token in enumerate(metadata["tokenizer.ggml.tokens"])}
    merges = [pair for pair in metadata["tokenizer.ggml.merges"] if pair.replace(" ", "") in vocabulary]
    # These are SmolLM's pre-tokenizers. Qwen and Llama produce longer tokens, so their counts are slightly high.
    pre_tokenizers = [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True},
    ]
    tokenizer_config = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
    }
    tokenizer = Tokenizer.from_str(json.dumps(tokenizer_config))
    tokenizer.add_special_tokens(list(list_control_tokens(metadata)))
    encode = tokenizer.compile().encode
    return lambda text: len(encode(make_encodable(text), add_special_tokens=False).ids)


def get_reported_count(response: Any, *keys: str) -> int:
    """Return the token count at the path `keys` in a server's `response`, or 0 if it is missing or malformed."""
    for key in keys:
        response = response.get(key) if isinstance(response, dict) else None
    return response if type(response) is int and response > 0 else 0
