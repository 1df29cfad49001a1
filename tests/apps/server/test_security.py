"""SecurityMiddleware on an in-process app. Host names here are only header values, and no socket is opened."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from starlette.websockets import WebSocket, WebSocketDisconnect

from hailo_lab.apps.server.security import (
    MAX_ADDRESS_FAILURES_PER_MINUTE,
    MAX_BROWSER_FAILURES_PER_MINUTE,
    SecurityMiddleware,
)

PASSWORD = "ouvre-toi é"
JSON_HEADERS = {"Content-Type": "application/json"}


async def handle_request(scope, receive, send):
    if scope["type"] == "websocket":
        return await WebSocket(scope, receive, send).accept()
    await PlainTextResponse(f"inside {len((await receive()).get('body', b''))}")(scope, receive, send)


def create_client(password=None, peer="127.0.0.1"):
    return TestClient(SecurityMiddleware(handle_request, password), base_url="http://localhost:8080", client=(peer, 1))


def make_bearer_header(token):
    return {"Authorization": f"Bearer {token}".encode()}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "[::1]:8080", "Origin": "http://[::1]:8080"}, 200),
        ({"Host": "127.0.0.1"}, 200),
        ({"Host": "rebound.test:8080"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "localhost@other.test"}, 400),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_without_a_password_only_loopback_is_served(headers, status):
    response = create_client().post("/anything", headers=headers)
    assert response.status_code == status
    assert status == 200 or response.json()["ok"] is False


def test_another_machine_needs_the_token_whatever_host_it_names():
    assert create_client(peer="192.0.2.1").get("/").status_code == 403
    remote = create_client(PASSWORD, "192.0.2.1")
    for path in ("/", "/api/tools", "/login", "/gradio_api/info"):
        assert remote.get(path).status_code == remote.get(path, headers=make_bearer_header("guess")).status_code == 401
        assert remote.get(path, headers={"Host": "pi.test", **make_bearer_header(PASSWORD)}).status_code == 200


def test_login_behind_a_tunnel_sets_a_secure_cookie():
    browser = create_client(PASSWORD)
    browser.base_url = "https://localhost:8080"
    browser.headers |= {
        "X-Forwarded-Host": "abc.tunnel.test",
        "Origin": "https://abc.tunnel.test",
        "Accept": "text/html",
    }
    assert 'name="password"' in browser.get("/").text
    assert "Incorrect password" in browser.post("/login", data={"password": "guess"}).text
    response = browser.post("/login", data={"password": PASSWORD})
    assert response.text == "inside 0"
    cookie = response.history[0].headers["set-cookie"]
    assert all(part in cookie for part in ("HttpOnly", "SameSite=lax", "Secure"))
    assert browser.post("/", headers={"Origin": "https://xyz.tunnel.test"}).status_code == 403


def test_opening_the_login_route_shows_the_form_or_the_page():
    headers = {"Accept": "text/html"}
    for extra_headers in ({}, make_bearer_header(PASSWORD)):
        response = create_client(PASSWORD).get("/login", headers=headers | extra_headers)
        assert response.status_code == 200 and 'name="password"' in response.text
    assert create_client().get("/login", headers=headers).url.path == "/"


def test_only_distinct_wrong_passwords_count_toward_the_rate_limit():
    client = create_client(PASSWORD)
    assert {
        client.get("/", headers=make_bearer_header("old")).status_code
        for _ in range(MAX_BROWSER_FAILURES_PER_MINUTE + 1)
    } == {401}
    assert client.post("/login", data={"password": PASSWORD}).status_code == 200
    other_client = TestClient(client.app, base_url=client.base_url, client=("127.0.0.1", 2))
    for number in range(MAX_BROWSER_FAILURES_PER_MINUTE):
        other_client.get("/", headers=make_bearer_header(number))
    assert other_client.get("/", headers=make_bearer_header(PASSWORD)).status_code == 429
    assert client.get("/").status_code == 200


def send_password(app, password, forwarded_for, peer="127.0.0.1"):
    client = TestClient(app, base_url="http://localhost:8080", client=(peer, 1))
    return client.get("/", headers={"X-Forwarded-For": forwarded_for, **make_bearer_header(password)}).status_code


@pytest.mark.parametrize(("is_shared", "relay_hops"), [(False, ""), (True, ""), (True, ", 172.31.0.9")])
def test_behind_a_tunnel_each_address_has_its_own_limit_which_it_cannot_forge(is_shared, relay_hops):
    app = SecurityMiddleware(handle_request, PASSWORD, is_shared)
    for number in range(MAX_BROWSER_FAILURES_PER_MINUTE):
        send_password(app, number, f"198.51.100.{number}, 192.0.2.1{relay_hops}")
    assert send_password(app, PASSWORD, f"192.0.2.1{relay_hops}") == 429
    assert send_password(app, PASSWORD, f"192.0.2.2{relay_hops}") == 200


def test_a_remote_peer_cannot_choose_its_address():
    app = SecurityMiddleware(handle_request, PASSWORD)
    statuses = [
        send_password(app, n, f"198.51.100.{n}", peer="192.0.2.1") for n in range(MAX_BROWSER_FAILURES_PER_MINUTE + 1)
    ]
    assert statuses[-1] == 429


def test_browsers_at_one_address_have_their_own_limits_within_a_shared_one():
    app = SecurityMiddleware(handle_request, PASSWORD)

    def log_in(*passwords):
        browser = TestClient(app, base_url="http://localhost:8080")
        browser.get("/", headers={"Accept": "text/html"})
        return [browser.post("/login", data={"password": password}).status_code for password in passwords][-1]

    assert (log_in(*range(MAX_ADDRESS_FAILURES_PER_MINUTE)), log_in(PASSWORD)) == (429, 200)
    for _ in range(MAX_ADDRESS_FAILURES_PER_MINUTE // MAX_BROWSER_FAILURES_PER_MINUTE):
        log_in(*range(MAX_BROWSER_FAILURES_PER_MINUTE))
    assert log_in(PASSWORD) == 429


def test_the_api_takes_only_json_of_a_limited_size():
    client = create_client()
    assert client.post("/api/chat", content=b"x" * 1_000_000, headers=JSON_HEADERS).text == "inside 1000000"
    assert client.post("/api/chat", content=b"x" * 1_000_001, headers=JSON_HEADERS).status_code == 413
    assert client.post("/api/chat", content=iter([b"x" * 600_000] * 2), headers=JSON_HEADERS).status_code == 413
    assert client.post("/api/chat", content=b"{}", headers={"Content-Type": "text/plain"}).status_code == 415
    assert client.post("/audio", content=b"x" * 4_000_000).status_code == 200


@pytest.mark.parametrize(("password", "headers"), [(None, {"Origin": "http://other.test"}), (PASSWORD, {})])
def test_websockets_get_the_same_origin_and_password_checks(password, headers):
    with (
        pytest.raises(WebSocketDisconnect),
        create_client(password).websocket_connect("ws://localhost/", headers=headers),
    ):
        pass
