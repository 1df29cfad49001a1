import json

import pytest
from typer.testing import CliRunner

from hailo_lab.apps.cli import logs, tool_commands
from hailo_lab.errors import InputError


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logs, "configure_logging", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(tool_commands.tools_cli, arguments, catch_exceptions=False)


def test_tools_are_listed_shown_and_called(run_command):
    assert "servo(mode, angle)" in run_command().stdout
    assert list(json.loads(run_command("show", "servo").stdout)["parameters"]["properties"]) == ["mode", "angle"]
    assert json.loads(run_command("call", "math", "expression=6*7").stdout) == {"ok": True, "result": 42}
    assert json.loads(run_command("call", "math", '{"expression": "6*7"}').stdout)["result"] == 42
    assert run_command("call", "math", "expression=1/0").exit_code == 1
    with pytest.raises(InputError, match="NAME=VALUE"):
        run_command("call", "math", "6*7")


def test_a_new_tool_works_as_the_hint_says_and_is_never_overwritten(run_command):
    hint = run_command("new", "echo").stdout.splitlines()[-1].split()[2:]
    assert json.loads(run_command(*hint).stdout)["result"] == "hello hello"
    assert "echo(word, times)" in run_command("--tools", "tools", "list").stdout
    with pytest.raises(InputError, match="exists"):
        run_command("new", "echo")
    with pytest.raises(InputError, match="Invalid tool name"):
        run_command("new", "../echo")


def test_call_needs_approval_and_list_fails_on_a_broken_file(run_command, tmp_path):
    source = "from hailo_lab import tool\nprint('noise')\n@tool(approval=True)\ndef unlock(): return '\\x9b2J'"
    (tmp_path / "tool_door.py").write_text(source)
    with pytest.raises(InputError, match="--yes"):
        run_command("call", "unlock", "--tools", ".")
    output = run_command("call", "unlock", "--tools", ".", "--yes").stdout
    assert (json.loads(output)["result"], output.isascii()) == ("\x9b2J", True)
    (tmp_path / "tool_bad.py").write_text("(")
    result = run_command("--tools", ".")
    assert (result.exit_code, "needs approval" in result.stdout) == (1, True)
