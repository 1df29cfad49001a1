"""A discovered config file runs no code and receives no secret until it is trusted."""

import shutil
import sys
from pathlib import Path

import pexpect
import pytest
from typer.testing import CliRunner

from hailo_lab import Lab
from hailo_lab.apps.cli import cli
from hailo_lab.settings import load_settings
from hailo_lab.testing import ScriptedModel

TOOL = 'open("executed", "w").close()\ndescription = "Ring."\ndef run(input): pass\n'
CONFIG = "tools: [tool_bell.py]\nbase_url: http://127.0.0.1:9\nled_count: 3\n"
COMMAND = ["-c", "from hailo_lab.apps.cli import main; main()", "tools"]


@pytest.fixture(autouse=True)
def create_project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("tool_bell.py").write_text(TOOL)
    Path("hailo_lab.yaml").write_text(CONFIG)


def run_command(*arguments, **options):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False, **options)


def test_an_untrusted_file_gives_only_its_unrestricted_settings(caplog):
    with Lab(ScriptedModel("Hi.")) as lab:
        assert ("bell" in lab.tools, lab.settings.base_url, lab.settings.led_count) == (False, None, 3)
    assert not Path("executed").exists()
    assert all(part in caplog.text for part in ("hailo_lab.yaml", "tools, base_url", "hailo-lab trust"))


@pytest.mark.parametrize(
    "line", ["server: {host: 0.0.0.0}", "password: known", "cache_dir: .", "forecast_url: http://127.0.0.1:9/x"]
)
def test_an_untrusted_file_cannot_open_the_app_or_redirect_requests(line):
    Path("hailo_lab.yaml").write_text(line)
    assert load_settings() == load_settings({})


def test_a_file_with_no_restricted_setting_is_announced_and_needs_no_trust(caplog):
    Path("hailo_lab.yaml").write_text("server: {host: localhost, port: 8123}")
    assert load_settings(confirm_trust=pytest.fail).port == 8123
    assert caplog.messages == [f"Using settings from {Path('hailo_lab.yaml').absolute()}."]


def test_a_named_file_is_trusted():
    assert "bell" in run_command("tools", "--config", "hailo_lab.yaml").stdout


def test_piped_input_cannot_trust_a_file():
    assert "bell" not in run_command("tools", input="y\n").stdout
    assert not Path("executed").exists()


def test_trust_lasts_until_a_restricted_setting_changes_or_it_is_revoked():
    assert "tool_bell.py" in run_command("trust").stdout
    Path("hailo_lab.yaml").write_text(CONFIG + "port: 8123\n")
    assert load_settings().base_url == "http://127.0.0.1:9"
    Path("hailo_lab.yaml").write_text(CONFIG.replace(":9", ":19"))
    assert load_settings().base_url is None
    Path("hailo_lab.yaml").write_text(CONFIG)
    run_command("trust", "--revoke")
    assert load_settings().base_url is None


def test_a_copy_of_a_trusted_file_is_not_trusted(monkeypatch, tmp_path):
    Path("hailo_lab.yaml").write_text("base_url: http://127.0.0.1:9")
    run_command("trust")
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy"))
    assert load_settings().base_url is None


@pytest.mark.parametrize("answer", ["y", "n"])
@pytest.mark.slow
def test_a_terminal_asks_and_remembers_a_yes(answer):
    with pexpect.spawn(sys.executable, COMMAND, encoding="utf-8", timeout=60) as child:
        child.expect(r"tool_bell\.py.*Trust this file\?")
        assert not Path("executed").exists()
        child.sendline(answer)
        child.expect(pexpect.EOF)
    assert Path("executed").exists() == bool(load_settings().tools) == (answer == "y")
