import json
import logging
import re
import time

import echo_server
import pytest
from polling import wait_until

from hailo_lab.errors import InputError
from hailo_lab.registry import Registry

API_KEY = "s3cr3t/+ key&="
STRING_SCHEMA = {"type": "string"}


@pytest.fixture
def server():
    with echo_server.run_server() as server:
        yield server


@pytest.fixture
def load_http_tool(server, tmp_path):
    def load_http_tool(path="/echo", properties=None, **overrides):
        entry = {"name": "web", "description": "Café.", "url": server.url + path, "method": "GET"}
        entry |= {"parameters": {"type": "object", "properties": properties or {}, "required": None}} | overrides
        file = tmp_path / "tools.json"
        file.write_text(json.dumps({"tools": [entry]}, indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n")
        registry = Registry()
        registry.load(file)
        return registry

    return load_http_tool


@pytest.mark.parametrize("method", ["GET", "DELETE", "POST", "put", "PATCH"])
def test_arguments_go_in_the_query_or_a_json_body(load_http_tool, server, method):
    properties = {
        "q": STRING_SCHEMA,
        "on": {"type": "boolean"},
        "ids": {"type": "array"},
        "n": {"type": "number", "default": 2},
    }
    registry = load_http_tool("/echo?v=1", properties, method=method, headers={"X-App": "lab"}, timeout="1m30s")
    assert registry.call("web", {"q": "a&b=é", "on": "true", "ids": [1, 2]})["ok"]
    (request,), tool = server.requests, registry["web"]
    assert (request["method"], request["headers"]["X-App"]) == (method.upper(), "lab")
    assert (tool.timeout, tool.remote, tool.acts, tool.description) == (90, True, None, "Café.")
    if method in ("GET", "DELETE"):
        assert request["query"] == {"v": ["1"], "q": ["a&b=é"], "on": ["true"], "ids": ["1", "2"], "n": ["2"]}
        assert request["body"] is None
    else:
        assert (request["query"], request["body"]) == ({"v": ["1"]}, {"q": "a&b=é", "on": True, "ids": [1, 2], "n": 2})


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("a b", "a%20b"),
        ("a/b", "a%2Fb"),
        ("a?x=1#y", "a%3Fx%3D1%23y"),
        ("%2e%2e", "%252e%252e"),
        ("a\r\nX: 1", "a%0D%0AX%3A%201"),
    ],
)
def test_a_value_stays_in_its_path_segment(load_http_tool, server, value, path):
    assert load_http_tool("/echo/{id}/state", {"id": STRING_SCHEMA}).call("web", {"id": value})["ok"]
    assert [request["raw"] for request in server.requests] == [f"/echo/{path}/state"]


@pytest.mark.parametrize(
    "arguments", [{"id": ".."}, {"id": "."}, {"id": ""}, {"id": "../admin"}, {}, {"id": "a", "url": "b"}]
)
def test_a_value_that_escapes_its_path_segment_is_not_sent(load_http_tool, server, arguments):
    assert not load_http_tool("/echo/{id}/state", {"id": STRING_SCHEMA}).call("web", arguments)["ok"]
    assert server.requests == []


@pytest.mark.parametrize("path", ["/denied", "/echo", "/drop"])
def test_only_the_server_receives_secrets(load_http_tool, server, monkeypatch, caplog, path):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HEADER", "h34d3r-value\r\n")
    monkeypatch.setenv("IN_URL", "url&s3cr3t")
    hidden = {"key": {"type": "string", "system": True, "default": API_KEY}}
    headers = {"Authorization": "Bearer ${HEADER}", "X-Api-Key": "s3cr3t-plain"}
    registry = load_http_tool(path + "?a=${IN_URL}&token=s3cr3t2", hidden, headers=headers)
    validated_call = registry.validate_call("web", {"key": "guess"})
    result = registry.run_call(validated_call)
    (request,) = server.requests
    assert request["query"] == {"key": [API_KEY], "a": ["url&s3cr3t"], "token": ["s3cr3t2"]}
    assert request["headers"]["Authorization"] == "Bearer h34d3r-value"
    assert result["ok"] == (path == "/echo")
    assert not re.search(
        "s3cr3t|h34d3r", f"{result} {validated_call} {registry} {registry['web'].schema} {caplog.text}"
    )


def test_tools_on_one_host_share_their_short_secrets(server, tmp_path):
    server.content_type, server.body = "text/plain", b"sesame"
    entries = [
        {"name": "login", "url": f"{server.url}/echo?password=sesame"},
        {"name": "read_log", "url": f"{server.url}/canned"},
    ]
    (tmp_path / "tools.json").write_text(json.dumps({"tools": entries}))
    registry = Registry()
    registry.load(tmp_path / "tools.json")
    assert (registry.call("read_log")["result"], registry.mask_secrets("sesame")) == ("[hidden]", "sesame")


def test_a_redirect_is_followed_only_on_the_same_server(load_http_tool, server):
    registry = load_http_tool("/moved", headers={"X-Api-Key": API_KEY})
    server.location = "/echo"
    assert registry.call("web")["result"]["path"] == "/echo"
    server.location = "/moved"
    assert "TooManyRedirects" in registry.call("web")["error"]
    with echo_server.run_server() as other_server:
        server.location = f"{other_server.url}/echo"
        assert "not followed" in registry.call("web")["error"]
        assert other_server.requests == []


def test_a_post_is_never_retried(load_http_tool, server):
    assert not load_http_tool("/drop", method="POST").call("web")["ok"]
    assert len(server.requests) == 1


def test_a_slow_response_is_disconnected_at_the_timeout(load_http_tool, server):
    assert "timed out after 0.5 s" in load_http_tool("/slow", timeout="500ms").call("web")["error"]
    assert server.disconnected.wait(10)


@pytest.mark.slow
def test_a_reply_is_bounded_after_decompression(load_http_tool):
    assert "limit of 10 MB" in load_http_tool("/compressed").call("web")["error"]


@pytest.mark.parametrize(
    ("content_type", "body", "value"),
    [
        ("text/plain", "<b>é</b>".encode(), "<b>é</b>"),
        ("text/plain; charset=latin-1", b"\xe9", "é"),
        ("text/plain; charset=unheard-of", b"a", "a"),
        ("application/json", b'{"open": false}', {"open": False}),
        ("image/png", b"\x89PNG\0", "5 bytes of image/png"),
    ],
)
def test_a_reply_is_decoded_by_its_content_type(load_http_tool, server, content_type, body, value):
    server.content_type, server.body = content_type, body
    assert load_http_tool("/canned").call("web") == {"ok": True, "result": value}


@pytest.mark.slow
def test_pick_takes_fields_from_a_large_reply(load_http_tool, server):
    server.content_type = "application/json"
    server.body = json.dumps({"main": {"temp": 4}, "items": [{"n": n} for n in range(200_000)]}).encode()
    assert load_http_tool("/canned", pick="main.temp").call("web")["result"] == 4
    picked = load_http_tool("/canned", pick=["main.temp", "items[:2].n"]).call("web")["result"]
    assert picked == {"main.temp": 4, "items[:2].n": [0, 1]}
    assert "pick found nothing" in load_http_tool("/canned", pick="absent").call("web")["error"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method": "FETCH"}, "method: Input should be 'GET'"),
        ({"timeout": "5 parsecs"}, "timeout: Write a duration"),
        ({"url": None}, "url: Field required"),
        ({"url": "localhost/echo"}, "url must start with http"),
        ({"url": "http://{id}/"}, "url must start with http"),
        ({"path": "/{id}"}, "url has {id}, which is not in parameters"),
        ({"path": "/?q=1", "properties": {"q": STRING_SCHEMA}}, "q is both"),
        ({"headers": {"A": "${NOT_SET_ANYWHERE}"}}, "the variable NOT_SET_ANYWHERE is not set"),
        ({"headers": {"A": "a\nb"}}, "headers.A is not a valid header"),
        ({"properties": {"k": {"default": "${PATH}"}}}, "the model would see the variable in k"),
        ({"properties": {"k": {"type": "text"}}}, "parameters.properties.k.type is 'text'"),
        ({"pick": "a..b"}, "pick is not JMESPath"),
        ({"needs_approval": True}, "needs_approval is not a valid key. Write approval"),
    ],
)
def test_a_load_error_names_the_file_the_entry_and_the_fix(load_http_tool, overrides, message):
    with pytest.raises(InputError, match=re.escape(f"tools.json: tools[0] (web): {message}")):
        load_http_tool(**overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{}", "not a tools file"), ('{"tools": [\n{,}]}', "line 2"), (" " * 20_000_001, "limit of 20 MB")],
    ids=["shape", "syntax", "size"],
)
def test_an_invalid_tools_file_is_rejected(tmp_path, text, message):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Registry().load(tmp_path / "tools.json")


def test_keys_are_case_insensitive_and_unknown_keys_are_logged(load_http_tool, caplog):
    assert load_http_tool(Approval=True, _comment="mine", Examples=["Ping it"])["web"].approval
    assert "does not use _comment" in caplog.text


@pytest.mark.parametrize(
    ("method", "status", "redirected_method"),
    [
        ("POST", 301, None),
        ("POST", 302, None),
        ("PUT", 301, None),
        ("DELETE", 302, None),
        ("DELETE", 301, "DELETE"),
        ("POST", 303, "GET"),
        ("POST", 308, "POST"),
        ("GET", 302, "GET"),
    ],
)
def test_a_redirect_that_would_lose_the_request_is_refused(
    load_http_tool, server, monkeypatch, method, status, redirected_method
):
    monkeypatch.setattr(echo_server.Handler, "serve_moved", lambda self, _: self.send_reply(status, Location="/echo/"))
    result = load_http_tool("/moved", {"q": STRING_SCHEMA}, method=method).call("web", {"q": "a"})
    assert [request["method"] for request in server.requests[1:]] == ([redirected_method] if redirected_method else [])
    assert result["ok"] if redirected_method else f"{server.url}/echo/" in result["error"]


@pytest.mark.parametrize("link", ["https://example.com/a/../?b=1&c", ""])
def test_a_query_value_is_not_validated_as_a_path(load_http_tool, server, link):
    assert load_http_tool("/echo?url={link}", {"link": STRING_SCHEMA}).call("web", {"link": link})["ok"]
    assert server.requests[0]["query"] == ({"url": [link]} if link else {})


def test_a_variable_in_the_path_keeps_its_slashes(load_http_tool, server, monkeypatch):
    monkeypatch.setenv("HOOK", "T000/B%2F0/a?c")
    result = load_http_tool("/echo/${HOOK}/{id}", {"id": STRING_SCHEMA}).call("web", {"id": "x/y"})
    assert server.requests[0]["raw"] == "/echo/T000/B%2F0/a%3Fc/x%2Fy"
    assert "T000" not in str(result)


def test_a_key_that_resembles_a_harmless_option_is_only_logged(load_http_tool, caplog):
    assert load_http_tool(active=True).call("web")["ok"]
    assert "does not use active" in caplog.text


@pytest.mark.parametrize(("method", "acts"), [("GET", True), ("POST", False)])
def test_only_a_declaration_sets_acts(load_http_tool, method, acts):
    assert (load_http_tool(method=method)["web"].acts, load_http_tool(method=method, acts=acts)["web"].acts) == (
        None,
        acts,
    )


@pytest.mark.parametrize(
    ("reply", "is_success"),
    [
        ({"ok": False, "description": "relay stuck"}, False),
        ({"Success": False, "message": "relay stuck"}, False),
        ({"status": "ERROR", "message": "relay stuck"}, False),
        ({"jsonrpc": "2.0", "error": {"message": "relay stuck"}}, False),
        ({"data": None, "errors": ["relay stuck"]}, False),
        ({"ok": True, "error": "last week's"}, True),
        ({"error": None, "level": 3}, True),
        ({"error": 0.02, "setpoint": 20}, True),
        ({"errors": [], "status": "idle"}, True),
        ([{"ok": False}], True),
    ],
)
def test_status_200_with_a_failure_in_its_body_is_a_failure(load_http_tool, server, reply, is_success):
    server.content_type, server.body = "application/json", json.dumps(reply).encode()
    result = load_http_tool("/canned").call("web")
    assert result["ok"] is is_success
    assert result["result"] == reply if is_success else "relay stuck" in result["error"]


def test_a_picked_status_field_is_data(load_http_tool, server):
    server.content_type, server.body = "application/json", b'{"status": "failed", "job": 7}'
    assert load_http_tool("/canned", pick="status").call("web") == {"ok": True, "result": "failed"}
    assert not load_http_tool("/canned", pick="job").call("web")["ok"]


@pytest.mark.parametrize("path", ["/echo", "/denied"])
@pytest.mark.parametrize(
    ("suffix", "secret", "is_variable"),
    [
        ("/bot5512:AAHdq7TcvCH1vGWJ/sendMessage", "AAHdq7TcvCH1vGWJ", False),
        ("/hooks/3f2b8c1e-77aa-4c0d-9b21-5e6f7a8b9c0d", "5e6f7a8b9c0d", False),
        ("/run?code=Zk93hTq20pLm", "Zk93hTq20pLm", False),
        ("/webhook/open-the-garage", "open-the-garage", True),
    ],
)
def test_a_secret_anywhere_in_the_url_is_masked(load_http_tool, server, monkeypatch, path, suffix, secret, is_variable):
    monkeypatch.setenv("WEBHOOK", server.url + path + suffix)
    result = load_http_tool(url="${WEBHOOK}" if is_variable else server.url + path + suffix).call("web")
    assert secret in server.requests[0]["raw"]
    assert secret not in str(result) and "[hidden]" in str(result)


def test_a_reply_after_the_timeout_is_a_late_result(load_http_tool, monkeypatch):
    def answer_slowly(handler, _):
        time.sleep(0.4)
        handler.send_reply(200, b"switched")

    monkeypatch.setattr(echo_server.Handler, "serve_canned", answer_slowly)
    registry = load_http_tool("/canned", timeout="100ms")
    assert "may still take effect" in registry.call("web")["error"]
    assert [call.result for call in wait_until(registry.take_late_results)] == [{"ok": True, "result": "switched"}]
