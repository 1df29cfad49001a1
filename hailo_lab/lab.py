"""`Lab`, the entry point that connects a model, tools and hardware."""

import logging
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

from hailo_lab.agent import Agent
from hailo_lab.automations import Automations, Clock
from hailo_lab.backends import Backend, open_model, split_model_name
from hailo_lab.backends.model import LAB_CLOSED_MESSAGE
from hailo_lab.errors import InputError, ModelError
from hailo_lab.events import Event, Reply
from hailo_lab.hardware import open_bench
from hailo_lab.prompting.composer import Context
from hailo_lab.prompting.formats import to_json
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Registry, Tool, open_registry
from hailo_lab.registry.approval import Approver
from hailo_lab.registry.device_tools import build_device_tools
from hailo_lab.registry.resources import close_all_resources
from hailo_lab.runtime.leases import ResourceLease, release_all_leases
from hailo_lab.settings import Settings, load_settings

if TYPE_CHECKING:
    from hailo_lab.evals import Grid, Report, Tuning
    from hailo_lab.voice import Audio

log = logging.getLogger(__name__)

_open_labs: "WeakSet[Lab]" = WeakSet()


def load_prompt(settings: Settings) -> Prompt:
    """Load the prompt file that `settings` names, or the default prompt, and apply the settings to it."""
    prompt = Prompt.load(settings.prompt) if settings.prompt else Prompt()
    if settings.system_prompt and "system" not in prompt.model_fields_set:
        prompt.system = settings.system_prompt
    prompt.model_only |= settings.model_only
    return prompt


class Lab:
    """A language model that calls tools, with an LED and a servo that are simulated or real.

    Args:
        model: A `Backend`, or a name such as `embedded`, `hailo` or `ollama:<name>`. Labs share a loaded model.
        tools: Built-in names, paths, functions or `Tool`s. None loads the four built-in tools, and `[]` loads none.
        hardware: `simulator` or `real`.
        config: The path of a config file, or a dict of settings.
        clock: The clock of the automations. Tests pass a `VirtualClock`.
        prepare_tools: Called with `lab.tools` before the model loads, so that a tool error is raised early.
    """

    def __init__(
        self,
        model: str | Backend | None = None,
        tools: Iterable[str | Path | Tool | Callable[..., Any]] | str | Path | None = None,
        hardware: str | None = None,
        config: str | Path | Mapping[str, Any] | Settings | None = None,
        *,
        clock: Clock | None = None,
        prepare_tools: Callable[[Registry], object] = lambda tools: None,
    ) -> None:
        self.settings = load_settings(config, model=model if isinstance(model, str) else None, hardware=hardware)
        prompt = load_prompt(self.settings)
        # The settings own the leases, because each agent, fork and panel that can outlive this Lab references them.
        with ExitStack() as resources:
            self.bench = open_bench(self.settings.model_copy())
            if self.bench.is_real:
                resources.callback(_close_lease, ResourceLease(self.bench, self.settings), "the LED and the servo")
            else:
                resources.callback(self.bench.close)
            self.tools = open_registry(tools, self.bench, self.settings)
            resources.callback(self.tools.close)
            prepare_tools(self.tools)
            self.model = open_model(model, self.settings)
            device_name = "the Hailo" if split_model_name(self.model.name)[0] == "hailo" else None
            resources.callback(_close_lease, ResourceLease(self.model, self.settings), device_name)
            self._resources = resources.pop_all()
        self.led, self.servo = self.bench.led, self.bench.servo
        self.agent = Agent(self.model, self.tools, self.bench, prompt, self.settings, clock=clock)
        self._resources.callback(self.agent.automations.close)
        self._last_reply: Reply | None = None
        _open_labs.add(self)

    @property
    def prompt(self) -> Prompt:
        """The editable prompt. Assign a `Prompt`, or the path of a saved one, to replace it."""
        return self.agent.prompt

    @prompt.setter
    def prompt(self, prompt: Prompt | str | Path) -> None:
        self.agent.prompt = prompt if isinstance(prompt, Prompt) else Prompt.load(prompt)

    @property
    def approve(self) -> Approver | None:
        """The callback `approve(name, arguments)` for calls that need approval. If None, they are refused."""
        return self.agent.approve

    @approve.setter
    def approve(self, approve: Approver | None) -> None:
        self.agent.approve = approve

    @property
    def automations(self) -> Automations:
        """The pending timed and triggered calls. They can be listed, cancelled, saved and loaded."""
        return self.agent.automations

    @property
    def devices(self) -> Mapping[str, Any]:
        """A read-only mapping from the name of each added device to its gpiozero object."""
        return self.bench.devices

    def add_device[Device](self, name: str, device_class: type[Device], /, *args: Any, **kwargs: Any) -> Device:
        """Create and return the gpiozero device `device_class(*args, **kwargs)`, and add tools that set and read it.

        A name or pin that is in use, or an unsupported class, raises `InputError` and changes nothing.
        """
        if self not in _open_labs:
            raise InputError(LAB_CLOSED_MESSAGE)
        prepared_device = self.bench.prepare_device(name, device_class, *args, **kwargs)
        tools = build_device_tools(prepared_device, self.tools)
        device: Device = self.bench.attach_device(prepared_device).device
        for tool in tools:
            self.tools.add(tool)
        return device

    def simulate_input(self, name: str, value: float) -> None:
        """Set the simulated input `name` to `value`: 1 or 0, a distance in meters, or an ADC level from 0 to 1."""
        self.bench.simulate_input(name, value)

    def emergency_stop(self) -> None:
        """Make every output inactive at once, and cancel every turn and automation. It is thread-safe."""
        self.bench.emergency_stop()

    def ask(self, text: str) -> Reply:
        """Run one turn for the message `text`. In a notebook, the answer streams into the cell.

        Ctrl-C during the turn is an `emergency_stop`.
        """
        try:
            if _is_kernel_main_thread():
                from hailo_lab.widgets import show_turn

                self._last_reply = show_turn(self.stream(text))
            else:
                self._last_reply = self.agent.ask(text)
        except KeyboardInterrupt:
            self.emergency_stop()
            raise
        return self._last_reply

    def stream(self, text: str, cancel: threading.Event | None = None) -> Generator[Event]:
        """Yield the events of one turn, ending with its `Reply`. Set `cancel` or close the generator to stop it."""
        return self.agent.stream(text, cancel)

    def run(self, messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Answer the last of `messages` in a separate conversation, and return `messages` plus the new ones."""
        agent = self.agent.fork_conversation()
        agent.approve, agent.automations = self.approve, self.agent.automations
        reply = agent.ask(agent.restore_conversation(messages))
        call_messages: list[dict[str, Any]] = []
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            call_messages.append({"role": "assistant", "content": "", "tool_calls": [{"function": function}]})
            call_messages.append({"role": "tool", "tool_name": call.name, "content": to_json(call.result)})
        pending = {"pending_calls": list(map(asdict, reply.pending_calls))} if reply.pending_calls else {}
        return [*map(dict, messages), *call_messages, {"role": "assistant", "content": reply.text, **pending}]

    def reset(self) -> None:
        """Clear the conversation history. The device state does not change."""
        self.agent.reset_conversation()

    def context(self) -> Context:
        """Return the context usage in tokens, by prompt part and by tool."""
        return self.agent.measure_context()

    def evaluate(self, cases: Any = None, **options: Any) -> "Report":
        """Score `cases`, or the built-in suite, on simulated hardware. See `evals.evaluate` for `options`."""
        from hailo_lab.evals import evaluate

        return evaluate(self.agent, cases, **options)

    def compare(self, cases: Any = None, **options: Any) -> "Grid":
        """Score `cases` on several `models`, `prompts` and `modes`. See `evals.compare_models` for `options`."""
        from hailo_lab.evals import compare_models

        return compare_models(self.agent, cases, **options)

    def tune(self, cases: Any, **options: Any) -> "Tuning":
        """Search for a better prompt, and adopt it if it wins on held-out `cases`. See `evals.tune` for `options`."""
        from hailo_lab.evals import tune

        tuning = tune(self.agent, cases, **options)
        self.prompt = tuning.prompt
        return tuning

    def chat(self) -> Any:
        """Return a chat widget with a live view of the bench."""
        from hailo_lab.widgets import Chat

        return Chat(self.agent)

    def tuner(self, cases: Any = None) -> Any:
        """Return a widget that edits the prompt and scores each edit on `cases`, or on the built-in suite."""
        from hailo_lab.widgets import Tuner

        return Tuner(self.agent, cases)

    def inspect(self, reply: Reply | None = None) -> Any:
        """Return a notebook view of the trace of `reply`, or of the last `ask`."""
        from hailo_lab.widgets import render_inspector

        if not (reply := reply or self._last_reply):
            raise InputError("There is no reply to inspect. Pass `reply`, or call lab.ask(...) first.")
        return render_inspector(reply.trace, self.context())

    def launch(self, **options: Any) -> Any:
        """Serve the chat page and the REST API, until the app or the lab is closed. See `apps.web.launch`."""
        from hailo_lab.apps.web import launch

        if self not in _open_labs:
            raise ModelError(LAB_CLOSED_MESSAGE)
        app = launch(self, **options)
        self._resources.callback(app.close)
        return app

    def listen(self, audio: Any = None) -> str:
        """Transcribe `audio`: a file, `(rate, samples)`, or None for the microphone. Return "" for silence."""
        from hailo_lab.voice import transcribe_speech

        return transcribe_speech(audio, self.settings)

    def say(self, text: str | Reply) -> "Audio":
        """Synthesize `text` as speech. A notebook displays the result as an audio player."""
        from hailo_lab.voice import synthesize_speech

        return synthesize_speech(str(text), self.settings)

    def close(self) -> None:
        """Stop the app and release the tools. Free the model and the hardware, unless another Lab uses them."""
        _open_labs.discard(self)
        if _open_labs:
            _clear_output_history()
        if voice := sys.modules.get("hailo_lab.voice"):
            voice.unload_whisper()
        self._resources.close()

    @staticmethod
    def close_all() -> None:
        """Close every Lab of this process, and free the models and the hardware even if they are in use."""
        with ExitStack() as labs:  # The leases are released first, so that no Lab warns about another.
            for lab in list(_open_labs):
                labs.callback(lab.close)
            release_all_leases()
        close_all_resources()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        hardware = "real" if self.bench.is_real else "simulated"
        return f"Lab({self.model.name}, {hardware} hardware, {len(self.tools)} tools, {self.led!r}, {self.servo!r})"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from hailo_lab.widgets import build_bench_bundle

        return build_bench_bundle(self.agent)


def _close_lease(lease: ResourceLease, device_name: str | None) -> None:
    """Close `lease`. In a notebook, warn if an earlier Lab keeps the exclusive device `device_name` open."""
    if lease.close() and device_name and _get_shell():
        log.warning("An earlier Lab, or its chat or app, still holds %s. Lab.close_all() frees it.", device_name)


def _get_shell() -> Any:
    """Return the running IPython shell or None, without importing IPython."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _is_kernel_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread() and hasattr(_get_shell(), "kernel")


def _clear_output_history() -> None:
    """Remove Labs from IPython's `Out`, `_` and `_3`, which would keep every displayed Lab alive."""
    if shell := _get_shell():
        outputs = shell.history_manager.output_hist
        for namespace in (shell.user_ns, shell.user_ns_hidden, outputs, vars(shell.displayhook)):
            for name, value in list(namespace.items()):
                if type(value) is Lab and re.fullmatch(r"_*\d*", str(name)):
                    namespace[name] = None
