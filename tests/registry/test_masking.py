import base64
import functools
import html
import json
from urllib.parse import quote, quote_plus

import echo_server
import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from hailo_lab.registry import Registry, Tool
from hailo_lab.registry.masking import find_request_secrets, mask_secrets

ENCODERS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(quote_plus(text)),
    lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
]


def make_registry_with_hidden_value(name, value, run, **extra):
    registry = Registry()
    registry.add(Tool("t", "T.", {"properties": {name: {"system": True, "default": value, **extra}}}, run))
    return registry


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.text("aZ09 +/=&%\"'<\\é€😀-_.*", min_size=6, max_size=20), st.sampled_from(ENCODERS), st.text(" ?=x"))
def test_a_secret_is_masked_in_every_encoding(middle, encode, padding):
    secret = f"k{middle}k"
    echo = padding + encode(secret) + padding
    expected = f"{padding}[hidden]{padding}"
    assert make_registry_with_hidden_value("key", secret, lambda _: {echo: [echo]}).call("t")["result"] == {
        expected: [expected]
    }
    assert (
        make_registry_with_hidden_value("key", secret, lambda _: {"ok": False, "error": echo}).call("t")["error"]
        == expected
    )


@pytest.mark.parametrize(
    ("name", "value", "extra", "is_masked"),
    [
        ("units", "imperial", {}, False),
        ("max_tokens", 1000, {}, False),
        ("author", "Austen", {}, False),
        ("appid", "abc", {}, True),
        ("pin", 4821, {}, True),
        ("k", "9f8e7d6c5b", {}, True),
        ("zone", "Europe/Paris", {"secret": False}, False),
        ("word", "swordfish", {"secret": True}, True),
    ],
)
def test_only_secret_hidden_values_are_masked(name, value, extra, is_masked):
    assert make_registry_with_hidden_value(name, value, dict, **extra).call("t")["result"] == {
        name: "[hidden]" if is_masked else value
    }


def test_a_long_error_is_masked_before_truncation():
    error = make_registry_with_hidden_value(
        "key", "topsecret99", lambda a: {"ok": False, "error": "x" * 1995 + a["key"]}
    ).call("t")["error"]
    assert "tops" not in error


def test_a_copy_without_the_tool_still_masks():
    assert (
        make_registry_with_hidden_value("key", "topsecret99", dict).copy(only=[]).mask_secrets("a topsecret99")
        == "a [hidden]"
    )


@pytest.mark.parametrize("pair", ["sort_key=name", "sortKey=createdAt", "bypass_cache=true", "auth=false"])
def test_a_query_name_that_only_resembles_a_secret_is_not_masked(pair):
    assert mask_secrets(pair, find_request_secrets(f"http://localhost/?{pair}", {})) == pair


@pytest.mark.parametrize(
    "pair",
    [
        *(f"{name}=sesame" for name in ["api_key", "apikey", "key", "token", "access_token", "appid", "password"]),
        *(f"{name}=sesame" for name in ["dbpass", "subscription-key", "bypass_token", "sig"]),
        "protection-bypass=9f8e7d6c5b",
        "primary_key=Zm9vYmFy1",
    ],
)
def test_a_secret_in_a_query_is_masked(pair):
    assert mask_secrets(pair.partition("=")[2], find_request_secrets(f"http://localhost/?{pair}", {})) == "[hidden]"


def test_a_short_secret_is_masked_only_in_the_results_of_its_own_tool():
    registry = make_registry_with_hidden_value(
        "pin", 4821, lambda arguments: f"code {arguments['pin']}, meter 148215, level 0.4821"
    )
    registry.load_builtin("math")
    assert registry.call("t")["result"] == "code [hidden], meter 148215, level 0.4821"
    assert registry.call("math", {"expression": "4800 + 21"})["result"] == 4821
    assert registry.mask_secrets("What is 4821 * 2?") == "What is 4821 * 2?"


def test_a_distinctive_secret_is_masked_in_the_results_of_every_tool():
    registry = make_registry_with_hidden_value("key", "k9Xv27mmQp41", dict)
    registry.add(Tool("read_log", "Read.", {}, lambda _: "sent k9Xv27mmQp41"))
    assert registry.call("read_log")["result"] == "sent [hidden]"


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("access_token", "sesame"),
        ("clientSecret", "open up"),
        ("key", "a81bc81bfe41"),
        ("pin", 9157),
        ("password", SecretStr("hunter")),
        ("webhook", "https://chat.example/hooks/Xy81kkLm20Qz"),
    ],
)
def test_a_credential_in_a_default_is_hidden_and_still_passed(name, default):
    secret = default.get_secret_value() if isinstance(default, SecretStr) else default
    namespace = {"default": default, "secret": secret}
    exec(f"def send(text: str, {name}=default): return [{name} == default, secret]", namespace)
    registry = Registry()
    assert list(registry.add(namespace["send"]).schema["properties"]) == ["text"]
    assert registry.call("send", {"text": "hi"})["result"] == [True, "[hidden]"]


def test_plain_defaults_with_similar_names_stay_visible():
    def press(key: str = "enter", pin: int = 17, max_tokens: int = 2000, time_signature: str = "3/4", passes: int = 2):
        return key

    registry = Registry()
    assert len(registry.add(press).schema["properties"]) == 5
    assert registry.call("press")["result"] == "enter"


def test_a_bound_credential_is_masked_and_a_bound_setting_is_not():
    def post(password, room, text):
        return f"{password} {room} {text}"

    registry = Registry()
    added = registry.add(functools.partial(post, "letmein", room="living_room"))
    assert "letmein" not in f"{added} {added.description} {added.parameters}"
    assert registry.call("post", {"text": "hi"})["result"] == "[hidden] living_room hi"


SERVICE_TOKEN = "plainword"


def test_a_credential_in_a_global_variable_is_masked():
    def log_in():
        raise PermissionError(f"{SERVICE_TOKEN} was rejected")

    registry = Registry()
    registry.add(log_in)
    assert registry.call("log_in")["error"] == "PermissionError: [hidden] was rejected"


@pytest.mark.parametrize("client", [requests, httpx])
@pytest.mark.parametrize("is_caught", [False, True])
def test_the_url_of_a_failed_request_loses_its_credentials(client, is_caught):
    def fetch():
        try:
            client.get(f"{server.url}/denied/Qp72mZx901ab/now?k=sesame").raise_for_status()
        except Exception as error:
            if is_caught:
                return f"It failed: {error}"
            raise

    registry = Registry()
    registry.add(fetch)
    with echo_server.run_server() as server:
        shown = str(registry.call("fetch"))
    assert f"{server.url}/denied/[hidden]/now?k=[hidden]" in shown and "401" in shown


def test_a_link_in_a_result_is_kept():
    link = "https://video.example/watch?v=dQw4w9WgXcQ"
    assert make_registry_with_hidden_value("units", "metric", lambda _: link).call("t")["result"] == link


def test_names_in_a_url_path_are_not_secrets():
    assert find_request_secrets("http://localhost/api/v1/esp32cam/livingroom2/getStatus?day=20310203", {}) == set()
