import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import app_fixtures
import pexpect
import pytest
import requests
from typer.testing import CliRunner

from hailo_lab import Lab, LabError
from hailo_lab.apps.cli import cli, options
from hailo_lab.apps.cli.terminal import escape_control_characters
from hailo_lab.registry import open_registry
from hailo_lab.settings import load_settings

# An exact example is routed to its tool regardless of the reranker's scores.
TOOLS = '''
import time
from hailo_lab import tool

@tool(approval=True, examples=[("Unlock the front door", {})])
def unlock_door() -> str:
    """Unlock the front door."""
    return "unlocked"

@tool(examples=[("Take a nap", {})])
def nap() -> str:
    """Take a nap."""
    print("napping", flush=True)
    time.sleep(20)
    return "rested"
'''


@pytest.fixture(autouse=True)
def use_example_prompt(tmp_path, monkeypatch):
    app_fixtures.create_prompt().save(tmp_path / "examples.yaml")
    monkeypatch.setenv("HAILO_LAB_PROMPT", str(tmp_path / "examples.yaml"))


@pytest.fixture
def tools_file(tmp_path):
    (tmp_path / "tool_house.py").write_text(TOOLS)
    return str(tmp_path / "tool_house.py")


@pytest.fixture
def run_command(monkeypatch):
    monkeypatch.setattr("hailo_lab.lab.Lab", lambda **options: Lab(app_fixtures.create_model(), **options))
    return lambda *arguments, input=None: CliRunner().invoke(cli, arguments, input=input, catch_exceptions=False)


@pytest.fixture
def spawn_cli(tmp_path):
    children = []

    def spawn(*arguments, **variables):
        command = [app_fixtures.__file__, *arguments]
        env = os.environ | variables
        # A test run that was started in the background ignores SIGINT, and its children would too.
        options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "encoding": "utf-8"}
        children.append(pexpect.spawn(sys.executable, command, cwd=tmp_path, env=env, timeout=60, **options))
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def wait_for_exit(child):
    child.expect(pexpect.EOF)
    child.close()
    assert "Traceback" not in child.before
    return child.exitstatus


def test_ask_prints_only_the_answer_on_standard_output(run_command):
    result = run_command("ask", "Make", "the light orange")
    assert "orange" in result.stdout and result.stdout.count("\n") == 1
    assert "> rgb_led(" in result.stderr


def test_ask_reads_standard_input_and_says_when_no_tool_ran(run_command):
    result = run_command("ask", "-", input="Good morning\n")
    assert result.stdout == f"{app_fixtures.GREETING}\n"
    assert "no tool ran" in result.stderr


def test_ask_exits_with_1_when_the_request_fails(run_command, tools_file):
    assert run_command("ask", "Make the light orange").exit_code == 0
    assert run_command("ask", "--tool", tools_file, "Unlock the front door").exit_code == 1
    Path(tools_file).write_text(TOOLS.replace("time.sleep(20)", "raise OSError('No bed')"))
    result = run_command("ask", "--tool", tools_file, "Take a nap")
    assert (result.exit_code, "No bed" in result.stdout) == (1, True)


def test_a_mistyped_tool_is_reported_before_the_model_loads(run_command, monkeypatch):
    monkeypatch.setattr("hailo_lab.lab.open_model", lambda *_: pytest.fail("The model was loaded"))
    with pytest.raises(LabError, match="Invalid --tool 'sevro'"):
        run_command("ask", "--tool", "sevro", "Hi")


@pytest.mark.parametrize(
    ("flags", "variable", "expected"), [([], "", False), (["--model-only"], "", True), ([], "1", True)]
)
def test_model_only_comes_from_the_flag_or_the_settings(run_command, monkeypatch, flags, variable, expected):
    labs = []
    monkeypatch.setenv("HAILO_LAB_MODEL_ONLY", variable)
    monkeypatch.setattr(
        "hailo_lab.lab.Lab", lambda **options: labs.append(Lab(app_fixtures.create_model(), **options)) or labs[0]
    )
    run_command("ask", *flags, "Good morning")
    assert labs[0].settings.model_only == expected


def test_debug_adds_the_trace(run_command):
    assert re.search(r"^output +'How can I help you", run_command("ask", "--debug", "Good morning").stderr, re.M)


def test_debug_shows_the_route_of_a_turn_without_a_model_pass(run_command):
    trace = run_command("ask", "--debug", "Make the light orange").stderr
    assert re.search(r"^route +'Make the light orange': run rgb_led", trace, re.M)
    assert re.search(r"^call +rgb_led\(", trace, re.M)
    assert " s, 0 tokens" in trace and not re.search(r"^(prompt|output) ", trace, re.M)


def test_control_characters_from_the_model_are_escaped(run_command):
    result = run_command("ask", "--debug", "--model-only", "Say some escapes")
    assert r"before\x1b]0;title\x07\x1b[2J\x9b1m\rafter" in result.stdout
    assert not re.search("[\x1b\x07\x9b\r]", result.output)


def test_printable_text_is_not_escaped():
    assert escape_control_characters("20°C\tà Nîmes\r\n<b>👩‍🔬</b>") == "20°C\tà Nîmes\n<b>👩‍🔬</b>"


def test_chat_handles_context_clear_and_exit_commands(run_command):
    result = run_command(
        "chat", input="/context\nMake the light orange\n/context\n/clear\n/context\n/nope\n/exit\nHello\n"
    )
    empty, used, cleared = map(int, re.findall(r"(\d+) of 2048 tokens", result.stdout))
    assert used > empty == cleared
    assert "Unknown command /nope" in result.stderr
    assert app_fixtures.GREETING not in result.stdout


def test_chat_continues_after_errors_and_exits_at_end_of_input(run_command):
    result = run_command("chat", input=f"Tell me a joke about a fault\n{'x' * 5000}\nGood morning")
    assert "The model server died" in result.stderr and "4,000" in result.stderr
    assert (result.exit_code, result.stdout) == (0, f"{app_fixtures.GREETING}\n")


def test_piped_text_never_approves(run_command, tools_file):
    result = run_command("chat", "--tool", tools_file, input="Unlock the front door\ny\n")
    assert "needs approval" in result.stderr and "> unlock_door" not in result.stderr


def test_tool_option_loads_paths_and_filters_by_name(tools_file):
    def select_tools(*choices):
        registry = open_registry(None, None, load_settings())
        options.apply_tool_options(registry, list(choices))
        return set(registry.names)

    assert select_tools(tools_file) == {"rgb_led", "servo", "math", "weather", "unlock_door", "nap"}
    assert select_tools("servo", "math") == {"servo", "math"}
    assert select_tools("servo", tools_file) == {"servo", "unlock_door", "nap"}
    with pytest.raises(LabError, match=r"'sevro'.*servo"):
        select_tools("sevro")


@pytest.mark.slow
def test_interactive_chat_handles_the_menu_approval_and_ctrl_c(spawn_cli, tools_file):
    chat = spawn_cli("chat", HAILO_LAB_TOOLS=tools_file)
    chat.expect("1. rgb_led")
    for choice, response in [("9", "Unknown tool '9'"), ("1, unlock_door nap", "you> ")]:
        chat.expect("Enter for all")
        chat.sendline(choice)
        chat.expect(response)
    for answer, should_run in [("n", False), ("y", True)]:
        chat.sendline("Unlock the front door")
        chat.expect_exact("Allow unlock_door()? [y/N]")
        chat.sendline(answer)
        chat.expect("you> ")
        assert ("> unlock_door()" in chat.before) == should_run
    for message, expected_output in [
        ("Tell me a story", "Would"),
        ("Take a nap", "napping"),
        ("Unlock the front door", "y/N"),
    ]:
        chat.sendline(message)
        chat.expect(expected_output)
        chat.sendintr()
        chat.expect("Stopped.")
        chat.expect("you> ")
    chat.sendline("Swing the servo to 40")
    chat.expect("you> ")
    assert "> servo(" not in chat.before
    chat.sendline("Make the light orange")
    chat.expect_exact("> rgb_led(")
    chat.expect("you> ")
    chat.sendeof()
    assert wait_for_exit(chat) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "variables", "expected_output"),
    [(["ask", "Hi"], {"SLOW_LOAD": "1"}, "loading"), (["ask", "Tell me a story"], {}, "Would"), (["chat"], {}, "all")],
)
def test_ctrl_c_exits_with_130_and_no_traceback(spawn_cli, arguments, variables, expected_output):
    child = spawn_cli(*arguments, **variables)
    child.expect(expected_output)
    child.sendintr()
    assert wait_for_exit(child) == 130


@pytest.mark.slow
def test_an_error_is_one_line(spawn_cli):
    child = spawn_cli("ask", "--model", "nonsense", "Hi")
    assert wait_for_exit(child) == 1
    assert "Unknown model 'nonsense'" in child.before and child.before.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_no_command_serves_the_page_and_opens_it_while_the_model_loads(spawn_cli, tmp_path, stop_signal):
    opener = tmp_path / "xdg-open"
    opener.write_text('#!/bin/sh\necho "opened $1"\n')
    opener.chmod(0o755)
    app = spawn_cli(HAILO_LAB_PORT="0", SLOW_LOAD="1", BROWSER=str(opener))
    app.expect(r"opened (http://127\.0\.0\.1:\d+)\s")
    assert "Hailo Lab" in requests.get(app.match[1]).text
    app.kill(stop_signal)
    assert wait_for_exit(app) in (0, 130)


def test_help_imports_no_large_library():
    code = "import sys, hailo_lab.apps.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"gradio", "numpy", "pydantic", "fastapi", "llama_cpp", "requests", "jinja2"} & set(loaded)


def test_the_docs_list_every_command_and_option():
    def collect_flags(*command):
        text = CliRunner().invoke(cli, [*command, "--help"]).stdout
        options, _, commands = text.partition("\nOptions:")[2].partition("\nCommands:")
        flags = {re.search(r"--[\w-]+(?![\w-]| /)", line)[0] for line in options.splitlines() if line.startswith("  -")}
        yield " ".join(command), flags - {"--help"}
        for name in re.findall(r"^  (\S+)", commands, re.M):
            yield from collect_flags(*command, name)

    page = (Path(__file__).parents[3] / "docs" / "app.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `hailo-lab ([a-z ]+?)(?: [A-Z[].*?)?` \|.*\|(.*)\|$", page, re.M)
    table = {command: set(re.findall(r"--[\w-]+", flags)) for command, flags in rows}
    assert table == {command: flags for command, flags in collect_flags() if command}


def test_unloaded_tools_directory_is_reported(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not loaded" not in run_command("tools").stderr
    run_command("tools", "new", "fan")
    assert "Add --tool tools" in run_command("tools").stderr
    assert "not loaded" not in run_command("tools", "--tool", "tools").stderr


@pytest.mark.slow
def test_ask_reads_a_confirmation_at_a_terminal(spawn_cli, tmp_path):
    (tmp_path / "prompt.yaml").write_text("run_threshold: 1")
    child = spawn_cli("ask", "--prompt", "prompt.yaml", "Make the light orange")
    child.expect("Say yes")
    child.sendline("yes")
    child.expect("The LED is on: orange")
