"""Downloading the HEF that matches the installed HailoRT, from a loopback server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fake_hailo_platform
import pytest
from fake_models import ScriptedTokenModel
from typer.testing import CliRunner

from hailo_lab.apps.cli import cli
from hailo_lab.backends import open_model
from hailo_lab.errors import ModelError
from hailo_lab.runtime import hefs
from hailo_lab.settings import load_settings
from hailo_lab.voice.whisper_hailo import HailoWhisper

CONTENT = b"\x01HEF" + bytes(range(256)) * 40
FILENAME = "Qwen2.5-1.5B-Instruct.hef"


class FileHandler(BaseHTTPRequestHandler):
    """Serves `server.content`, and closes the connection after `server.byte_limit` bytes."""

    def do_HEAD(self):
        server = self.server
        has_range = server.supports_range and "Range" in self.headers
        offset = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if has_range else 0
        is_blocked = self.headers["User-Agent"].lower().startswith("python")
        self.send_response(403 if is_blocked else server.error_status or (206 if has_range else 200))
        self.send_header("Content-Type", server.content_type)
        self.send_header("Content-Length", str(len(server.content) - offset))
        self.send_header("ETag", f'"{hash(server.content)}"')
        self.end_headers()
        if self.command == "GET":
            server.downloads.append((self.path, offset))
            self.wfile.write(server.content[offset:][: server.byte_limit])

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HAILO_LAB_CACHE_DIR", str(tmp_path / "cache"))
    fake_hailo_platform.install_fake_platform(
        monkeypatch, tmp_path, hefs=(), model=ScriptedTokenModel(lambda user_text: "servo(30)")
    )
    return tmp_path / "cache"


@pytest.fixture
def server(cache_dir, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.content, server.content_type, server.downloads = CONTENT, "application/octet-stream", []
        server.supports_range, server.byte_limit, server.error_status = True, None, None
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hefs, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_first_start_downloads_with_progress_and_the_second_does_not(server, cache_dir, capsys):
    for _ in range(2):
        with closing(open_model(None, load_settings())) as model:
            assert model.backend.family == "qwen2.5-1.5b-instruct"
    assert server.downloads == [(f"/v5.1.1/blob/{FILENAME}", 0)]
    assert (cache_dir / "hefs/v5.1.1" / FILENAME).read_bytes() == CONTENT
    assert f"{FILENAME}: 100%" in capsys.readouterr().err


def test_a_hailort_upgrade_downloads_the_matching_hef(server, cache_dir, monkeypatch):
    hefs.fetch_hef("", cache_dir)
    monkeypatch.setattr("hailo_platform.__version__", "5.2.0")
    assert hefs.fetch_hef("", cache_dir)[1] == cache_dir / "hefs/v5.2.0" / FILENAME
    assert server.downloads[-1] == (f"/v5.2.0/blob/{FILENAME}", 0)


def test_a_named_model_and_whisper_are_downloaded(server, cache_dir):
    hefs.fetch_hef("Qwen2-1.5B-Instruct", cache_dir)
    HailoWhisper("", cache_dir).close()
    assert server.downloads == [("/v5.1.1/blob/Qwen2-1.5B-Instruct.hef", 0), ("/v5.1.1/blob/Whisper-Base.hef", 0)]


@pytest.mark.parametrize(
    ("supports_range", "content", "expected_offset"),
    [(True, CONTENT, 3000), (False, CONTENT, 0), (True, CONTENT[::-1], 0)],
    ids=["resumed", "range ignored", "file replaced"],
)
def test_an_interrupted_download_is_completed(server, cache_dir, supports_range, content, expected_offset):
    server.byte_limit = 3000
    with pytest.raises(ModelError, match="Run it again to resume"):
        hefs.fetch_hef("", cache_dir)
    assert not hefs.list_hefs(cache_dir)
    server.byte_limit, server.supports_range, server.content = None, supports_range, content
    assert hefs.fetch_hef("", cache_dir)[1].read_bytes() == content
    assert server.downloads[-1][1] == expected_offset
    assert not list(cache_dir.rglob("*.part"))


def test_concurrent_starts_download_once(server, cache_dir):
    with ThreadPoolExecutor(3) as pool:
        contents = list(pool.map(lambda _: hefs.fetch_hef("", cache_dir)[1].read_bytes(), range(3)))
    assert contents == [CONTENT] * 3 and len(server.downloads) == 1


def test_offline_error_gives_the_path_for_a_manual_download(server, cache_dir):
    server.shutdown()
    server.server_close()
    path = cache_dir / "hefs/v5.1.1" / FILENAME
    with pytest.raises(ModelError, match=f"Could not download .*/blob/{FILENAME}.*needs the internet.*as {path}"):
        open_model(None, load_settings())
    fake_hailo_platform.write_hef(path)
    with closing(open_model(None, load_settings())) as model:
        assert model.name == "hailo"


@pytest.mark.parametrize(
    ("status", "expected"), [(404, "HTTP 404.*Check the name"), (403, "HTTP 403.*browser"), (None, "need a login")]
)
def test_an_html_page_is_not_saved_as_a_hef(server, cache_dir, status, expected):
    server.error_status, server.content_type = status, "text/html"
    with pytest.raises(ModelError, match=expected):
        hefs.fetch_hef("", cache_dir)
    assert not hefs.list_hefs(cache_dir)


def test_an_unwritable_cache_names_the_setting(server, cache_dir):
    cache_dir.touch()
    with pytest.raises(ModelError, match=r"Cannot write .*HAILO_LAB_CACHE_DIR"):
        hefs.fetch_hef("", cache_dir)


def test_doctor_downloads_only_with_exercise_and_keeps_the_hef(server, cache_dir):
    result = CliRunner().invoke(cli, ["doctor"], env={"COLUMNS": "1000"})
    assert result.exit_code == 0 and "will be downloaded on first use" in result.stdout and not server.downloads
    assert CliRunner().invoke(cli, ["doctor", "--exercise"]).exit_code == 0
    assert len(server.downloads) == 1 and list(hefs.list_hefs(cache_dir)) == ["Qwen2.5-1.5B-Instruct"]
