"""Times the same features through Python, a notebook kernel, the terminal, the page in Chromium and REST.

Run: python benchmarks/interfaces.py [--only page]

Start-up runs from a new process with the default tools to the end of a first command, with the model and its context
cached on disk. Chromium is already running, so the page's start-up includes its load but not the browser's.
The other columns are measured in a second process, which also has two devices and a plain function.
Each is the median over its messages. "Added" is the total time of a command minus the time that the agent reports.
A `*` marks a column in which a reply lacked its expected text, so that the time may be that of another outcome.
The emergency stop is timed with automations pending. In the terminal it is Ctrl-C during a reply. In the notebook it
is `lab.emergency_stop()` in a cell.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pexpect
import requests
from app_process import HAILO_LAB, run_app
from jupyter_client.manager import run_kernel
from playwright.sync_api import Browser, sync_playwright

TIMEOUT = 180
FIRST_COMMAND = "Switch the light on"
CHAT_MESSAGE = "In one sentence, what does a resistor do?"
LARGE_MESSAGE = (
    " ".join(f"Run {run} held {19 + run % 4} volts for {5 + run} minutes and stayed cool." for run in range(1, 99))
    + " Now make the light green."
)[-4000:]
# Each column maps its messages to a pattern that the reply must contain.
MESSAGES = {
    "Command": {
        "Give the strip a teal glow": "teal",
        "Put the arm at 25 degrees": "25",
        "Drop the LED to 35 percent": "35",
        "Nudge the servo 10 degrees left": "15|35",
        "What's 48 times 17?": "816",
    },
    "Function": {f"Brew {count} cups of tea": f"Brewing {count}" for count in (2, 3, 4)},
    "Device": {"Start the winch": "is on", "Stop the winch": "is off", "Is the hatch switch pressed?": "not pressed"},
    "Automation": {
        "Run the winch for 20 minutes": r"Automation \d",
        "Turn the light off in 2 hours": r"Automation \d",
        "When the hatch switch is pressed, start the winch": r"Automation \d",
    },
    "Reply in words": {CHAT_MESSAGE: "current|electric|circuit"},
    f"{len(LARGE_MESSAGE):,} characters": {LARGE_MESSAGE: "green"},
}
DEVICES = {"winch": {"class": "OutputDevice", "pin": 23}, "hatch switch": {"class": "Button", "pin": 24}}
TOOL_CODE = '''
from hailo_lab import tool

@tool
def brew_tea(cups: int) -> str:
    """Brew some cups of tea."""
    return f"Brewing {cups} cups."
'''
LAB_SETUP_CODE = "from hailo_lab import Lab\nlab = Lab(hardware='simulator')\n"
REPL_CODE = """
while True:
    if (text := input()) == "/stop":
        print(lab.emergency_stop(), "Stopped.")
    else:
        print(reply := lab.ask(text), "took", reply.seconds)
"""
# It sets `window.timing` to the seconds from the next input event to the frame that shows `selector`.
PAGE_TIMER_SCRIPT = """selector => {
  let start;
  window.timing = null;
  for (const type of ["keydown", "click"]) addEventListener(type, event => start ??= event.timeStamp, true);
  new MutationObserver((_, observer) => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    requestAnimationFrame(() => window.timing = (performance.now() - start) / 1000);
  }).observe(document.body, {childList: true, characterData: true, subtree: true});
}"""


@dataclass
class Timing:
    """The total seconds of a message, the seconds that the agent reports for its turn, and the reply."""

    total_seconds: float
    turn_seconds: float
    text: str


@dataclass
class Interface:
    """An open interface. `time_stop` runs an emergency stop and returns its seconds."""

    time_message: Callable[[str], Timing]
    time_stop: Callable[[], float]


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def add_timer(send_message: Callable[[str], tuple[float, str]]) -> Callable[[str], Timing]:
    def time_message(text: str) -> Timing:
        start = time.perf_counter()
        turn_seconds, reply_text = send_message(text)
        return Timing(time.perf_counter() - start, turn_seconds, reply_text)

    return time_message


def spawn_process(*command: str) -> Any:
    child = pexpect.spawn(command[0], list(command[1:]), encoding="utf-8", timeout=TIMEOUT, echo=False)
    child.delaybeforesend = None
    return child


def send_line(child: Any, pattern: str, text: str) -> tuple[float, str]:
    """Send `text`, and return the seconds in group 1 of `pattern` and the output before it."""
    child.sendline(text)
    child.expect(pattern)
    return float(child.match[1]), child.before


@contextmanager
def open_python() -> Iterator[Interface]:
    with spawn_process(sys.executable, "-c", LAB_SETUP_CODE + REPL_CODE) as child:
        yield Interface(
            add_timer(partial(send_line, child, r"took ([\d.e-]+)\r")),
            lambda: time_call(lambda: (child.sendline("/stop"), child.expect("Stopped"))),
        )


@contextmanager
def open_terminal() -> Iterator[Interface]:
    with spawn_process(HAILO_LAB, "chat", "--hardware=simulator") as child:

        def time_stop() -> float:
            child.sendline("Explain in detail how a transistor works.")
            time.sleep(0.2)  # The turn must have started, because Ctrl-C at the prompt exits.
            return time_call(lambda: (child.sendintr(), child.expect("Stopped")))

        child.sendline("")  # Select all tools.
        child.expect("you> ")
        yield Interface(add_timer(partial(send_line, child, r"([\d.]+) s, \d+ tokens[^>]*you> ")), time_stop)


@contextmanager
def open_notebook() -> Iterator[Interface]:
    kernel: Any
    with run_kernel() as kernel:

        def execute_code(code: str, **expressions: str) -> list[str]:
            content = kernel.execute_interactive(
                code, user_expressions=expressions, output_hook=lambda _: None, timeout=TIMEOUT
            )["content"]
            if content["status"] != "ok":
                raise RuntimeError(content["evalue"])
            return [content["user_expressions"][name]["data"]["text/plain"] for name in expressions]

        def send_message(text: str) -> tuple[float, str]:
            seconds, reply_text = execute_code(f"reply = lab.ask({text!r})", seconds="reply.seconds", text="reply.text")
            return float(seconds), reply_text

        execute_code(LAB_SETUP_CODE + "lab")
        yield Interface(add_timer(send_message), lambda: time_call(lambda: execute_code("lab.emergency_stop()")))


@contextmanager
def open_browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def open_page(browser: Browser) -> Iterator[Interface]:
    with run_app() as url, closing(browser.new_page()) as tab:
        tab.set_default_timeout(TIMEOUT * 1000)
        tab.goto(url)

        def time_action(action: Callable[[], object], selector: str) -> float:
            tab.evaluate(PAGE_TIMER_SCRIPT, selector)
            action()
            return float(tab.wait_for_function("window.timing", polling=50).json_value())

        def time_message(text: str) -> Timing:
            if turn_count := tab.locator("#turns article").count():
                tab.wait_for_timeout(700)  # Let the previous turn's bench animation finish.
            tab.get_by_label("Message").fill(text)
            turn = f"#turns article:nth-child({turn_count + 1})"
            footer = f"{turn} :is(.hl-turn > details > .hl-muted, p.hl-bad)"
            total_seconds = time_action(partial(tab.keyboard.press, "Enter"), footer)
            footer_text = tab.locator(footer).first.inner_text()
            if not (turn_seconds := re.search(r"([\d.]+) s", footer_text)):
                raise RuntimeError(f"The turn failed: {footer_text}")
            reply_text = " ".join(tab.locator(f"{turn} .hl-answer").all_inner_texts())
            return Timing(total_seconds, float(turn_seconds[1]), reply_text)

        stop_button = tab.get_by_role("button", name="Emergency stop")
        yield Interface(time_message, lambda: time_action(stop_button.click, "#notice .notice:not(:empty)"))


@contextmanager
def open_rest() -> Iterator[Interface]:
    with run_app() as url, requests.Session() as session:

        def post_json(route: str, **body: str) -> Any:
            response = session.post(f"{url}/api/{route}", json=body, timeout=TIMEOUT)
            response.raise_for_status()
            return response.json()

        def send_message(text: str) -> tuple[float, str]:
            reply = post_json("chat", message=text)
            return reply["seconds"], reply["text"]

        yield Interface(add_timer(send_message), lambda: time_call(lambda: post_json("emergency-stop")))


@contextmanager
def configure_project() -> Iterator[None]:
    """Give the processes that start inside the block the devices and the plain function."""
    with tempfile.TemporaryDirectory() as directory:
        tool_file = Path(directory, "tool_tea.py")
        tool_file.write_text(TOOL_CODE)
        with mock.patch.dict(os.environ, HAILO_LAB_DEVICES=json.dumps(DEVICES), HAILO_LAB_TOOLS=str(tool_file)):
            yield


def time_command(*arguments: str) -> float:
    command = [HAILO_LAB, *arguments]
    return time_call(
        lambda: subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT)
    )


def measure_features(interface: Interface) -> Iterator[str]:
    """Yield the cell of each column of `MESSAGES`, then those of "Added" and "Emergency stop"."""
    interface.time_message(FIRST_COMMAND)
    timings = {}
    for column, patterns in MESSAGES.items():
        timings[column] = [interface.time_message(text) for text in patterns]
        is_expected = all(map(re.search, patterns.values(), [timing.text for timing in timings[column]]))
        seconds = statistics.median(timing.total_seconds for timing in timings[column])
        yield f"{seconds:.2f} s{'' if is_expected else '*'}"
    yield f"{statistics.median(each.total_seconds - each.turn_seconds for each in timings['Command']) * 1000:.0f} ms"
    yield f"{interface.time_stop() * 1000:.0f} ms"


def main() -> None:
    openers: dict[str, Callable[..., AbstractContextManager[Interface]]] = {
        "python": open_python,
        "notebook": open_notebook,
        "terminal": open_terminal,
        "page": open_page,
        "rest": open_rest,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=openers)
    selected_names = parser.parse_args().only or openers
    print("Filling the caches.", file=sys.stderr)
    time_command("ask", "--hardware=simulator", CHAT_MESSAGE)
    with configure_project():
        time_command("ask", "--hardware=simulator", CHAT_MESSAGE)
    print(f"hailo-lab --help: {statistics.median(time_command('--help') for _ in range(3)):.2f} s", flush=True)
    ask_seconds = statistics.median(time_command("ask", "--hardware=simulator", FIRST_COMMAND) for _ in range(3))
    print(f"hailo-lab ask, start to end: {ask_seconds:.2f} s\n")
    columns = ["Interface", "Start-up", *MESSAGES, "Added", "Emergency stop"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for name in selected_names:
        with ExitStack() as stack:
            open_interface = partial(openers[name], *([stack.enter_context(open_browser())] if name == "page" else []))
            start = time.perf_counter()
            with open_interface() as interface:
                interface.time_message(FIRST_COMMAND)
                seconds = time.perf_counter() - start
            print(f"| {name} | {seconds:.1f} s, {seconds / ask_seconds:.1f}x ask |", end="", flush=True)
            with configure_project(), open_interface() as interface:
                for cell in measure_features(interface):
                    print(f" {cell} |", end="", flush=True)
            print()


if __name__ == "__main__":
    main()
