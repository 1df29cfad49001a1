"""A scripted model and a prompt for the apps' tests. Run as a script, this is `hailo-lab` on that model."""

import os
import sys
import time
from types import SimpleNamespace

from hailo_lab import Lab, Prompt
from hailo_lab.automations import Trigger
from hailo_lab.errors import ModelError
from hailo_lab.runtime.identifiers import make_identifier
from hailo_lab.testing import ScriptedModel

MARKUP = "<b>red</b> ![x](/fetched.png) <img src=/fetched.png> ${1+1} {{value}} and 3<5"
ESCAPES = "before\x1b]0;title\x07\x1b[2J\x9b1m\rafter"
# Both are questions, so that the filter for claims of an action or a reading passes them with a wide margin.
GREETING = "How can I help you?"
STORY_SENTENCE = "Would you like to hear a story?"
CHAT_MESSAGES = [
    "Hi",
    "Hello",
    "Good morning",
    "Good evening",
    "Tell me a story",
    "Tell me a joke",
    "Tell me a joke about a fault",
    "Tell me a joke about Quillon",
]
SCRIPT = {
    "orange": 'rgb_led(action="on", color="orange")',
    "purple": 'rgb_led(action="on", color="purple")',
    "servo to 40": 'servo(mode="absolute", angle=40)',
    "door": '<tool_call>[{"name": "unlock_door", "arguments": {}}]</tool_call>',
    "nap": '<tool_call>[{"name": "nap", "arguments": {}}]</tool_call>',
    "story": f"{STORY_SENTENCE} " * 24,
    "markup": MARKUP,
    "escapes": ESCAPES,
}


def generate_answer(request):
    """Return the `SCRIPT` output for each keyword in the request. Its calls run only in model-only mode."""
    last_message = request.messages[-1]
    if last_message.part == "result":
        return "That is done."
    text = last_message.content.splitlines()[-1]  # Earlier lines hold the results of previous calls.
    if "fault" in text:
        return ModelError("The model server died. Start it again.")
    return "\n".join(output for keyword, output in SCRIPT.items() if keyword in text) or GREETING


def create_model(delay=0.0):
    return ScriptedModel(generate_answer, delay=delay)


def create_prompt():
    """Return a prompt with the tests' requests as exact examples, so that no reranker score decides their route."""
    prompt = Prompt(no_tool=CHAT_MESSAGES)
    for color in ("orange", "purple"):
        prompt.add_example("rgb_led", f"Make the light {color}", {"action": "on", "color": color})
    prompt.add_example("servo", "Swing the servo to 40", {"mode": "absolute", "angle": 40})
    return prompt


def create_lab(*arguments, delay=0.0, **options):
    """Return a Lab with the scripted model and the prompt of `create_prompt`."""
    lab = Lab(create_model(delay), *arguments, **options)
    lab.prompt = create_prompt()
    return lab


def add_devices(lab):
    """Add an output, a button and an analog input. One name has an apostrophe."""
    lab.add_device("winch", "OutputDevice", 23)
    lab.add_device("Jo's switch", "Button", 24)
    lab.add_device("soil probe", "MCP3008", channel=0, clock_pin=21, mosi_pin=20, miso_pin=16, select_pin=26)


def start_winch(automations, text="Run the winch for an hour"):
    """Add an automation that runs the winch for an hour, from now."""
    start_call, end_call = ({"name": "set_winch", "arguments": {"on": on}} for on in (True, False))
    return automations.add(text, [start_call], duration=3600, end_calls=[end_call])


def add_trigger(automations, text="When Jo's switch is pressed, start the winch"):
    """Add an automation that starts the winch each time the button is pressed."""
    reading = {"name": f"read_{make_identifier("Jo's switch")}", "arguments": {}}
    trigger = Trigger(reading=reading, condition={"value": True})
    return automations.add(text, [{"name": "set_winch", "arguments": {"on": True}}], trigger)


def load_model_slowly(target, settings):
    print("loading", file=sys.stderr, flush=True)
    time.sleep(600)


if __name__ == "__main__":
    from hailo_lab.apps.cli import main

    load_model = load_model_slowly if "SLOW_LOAD" in os.environ else lambda target, settings: create_model(delay=0.02)
    sys.modules["hailo_lab.backends.embedded"] = SimpleNamespace(EmbeddedBackend=load_model)
    main()
