"""The resources that the page and the REST API share: tools, a bench, and models that load in threads."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from hailo_lab.agent import Agent
from hailo_lab.agent.automations import AgentAutomations
from hailo_lab.apps.server.tool_threads import ToolThreads
from hailo_lab.backends import get_model_name, open_model
from hailo_lab.errors import InputError, LabError, ModelError
from hailo_lab.hardware import Bench, open_bench
from hailo_lab.lab import Lab, load_prompt
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Registry, open_registry
from hailo_lab.registry.approval import Approver
from hailo_lab.settings import Settings

log = logging.getLogger(__name__)


@dataclass
class ModelLoad:
    """The progress of one model load. `stage` describes the current step until the `agent` future is done."""

    stage: str = "Loading the model"
    agent: Future[Agent] = field(default_factory=Future)
    start_time: float = field(default_factory=time.monotonic)

    @property
    def error(self) -> BaseException | None:
        """The exception of a failed load, or None."""
        return self.agent.exception() if self.agent.done() else None

    @property
    def is_ready(self) -> bool:
        """Whether the load has succeeded."""
        return self.agent.done() and not self.error


class _AutomationOwner:
    """Provides the current `tools`, bound to `bench`, to automations that must exist before a model has loaded."""

    def __init__(self, tools: Registry, bench: Bench) -> None:
        self._tools, self.bench = tools, bench
        self.approve: Approver | None = None
        self.disabled: set[str] = set()

    @property
    def tools(self) -> Registry:
        return self._tools.copy(self.bench)


class AppResources:
    """The shared tools, bench and models. `tools` and `bench` are usable before any model has loaded.

    With a `lab`, its tools, bench, prompt, model and automations are used, and `close` leaves them open.
    All REST chats share `automations`.
    """

    def __init__(self, settings: Settings, lab: Lab | None = None) -> None:
        self.settings, self.lab = settings, lab
        with ExitStack() as stack:
            self._prompt = lab.prompt if lab else load_prompt(settings)
            self.bench = lab.bench if lab else stack.enter_context(closing(open_bench(settings)))
            self.tools = lab.tools if lab else stack.enter_context(closing(open_registry(None, self.bench, settings)))
            self.automations = (
                lab.agent.automations if lab else stack.enter_context(closing(self.create_automations(self.bench)))
            )
            self._exit_stack = stack.pop_all()
        self.default_model = lab.model.name if lab else get_model_name(settings)
        self.tool_threads = ToolThreads()
        self.on_progress: Callable[[], None] = lambda: None
        self._loads: dict[str, ModelLoad] = {}
        self._lock = threading.Lock()

    @property
    def prompt(self) -> Prompt:
        """The prompt that every conversation starts from."""
        return self.lab.prompt if self.lab else self._prompt

    def list_models(self) -> list[str]:
        """Return the names of the selectable models, with the default first."""
        return list(dict.fromkeys([self.default_model, *self.settings.models]))

    def resolve_model_name(self, model: str | None) -> str:
        """Return the full name of `model`, or of the default for None. The backend prefix is optional, as in Tooly."""
        names, model = self.list_models(), model or self.default_model
        if model in names:
            return model
        for name in names:
            if name.partition(":")[2] == model:
                return name
        raise InputError(f"Unknown model {model[:100]!r}: expected one of {', '.join(names)}.")

    def start_loading(self, model: str | None = None, retry: bool = False) -> ModelLoad:
        """Start loading `model` in a thread, once, and return its ModelLoad. With `retry`, restart a failed load."""
        name = self.resolve_model_name(model)
        with self._lock:
            if name not in self._loads or (retry and self._loads[name].error):
                self._loads[name] = ModelLoad()
                threading.Thread(target=self._load_model, args=(name, self._loads[name]), daemon=True).start()
            return self._loads[name]

    def create_agent(self, model: str | None = None, bench: Bench | None = None) -> Agent:
        """Wait for `model` to load, and return a new Agent on `bench`, or on the shared bench by default."""
        base_agent = self.start_loading(model, retry=True).agent.result()
        agent = base_agent.fork_conversation(bench=bench or self.bench, prompt=self.prompt)
        agent.disabled = self.get_disabled_tools()
        return agent

    def create_automations(self, bench: Bench) -> AgentAutomations:
        """Return an empty collection whose calls run on `bench`. The caller must close it."""
        return AgentAutomations(_AutomationOwner(self.tools, bench))  # type: ignore[arg-type]  # `tools` is read-only.

    def get_disabled_tools(self) -> set[str]:
        """Return the names of the lab's disabled tools, as a new set."""
        return set(self.lab.agent.disabled) if self.lab else set()

    def close(self) -> None:
        """Release the models, automations, tools and bench that do not belong to `lab`."""
        self._exit_stack.close()

    def _load_model(self, name: str, load: ModelLoad) -> None:
        try:
            if self.lab and name == self.default_model:
                model = self.lab.model
            else:
                model = open_model(name, self.settings)
                self._exit_stack.callback(model.close)
            agent = Agent(model, self.tools, self.bench, self.prompt, self.settings)
            load.stage = "Loading the reranker"
            self.on_progress()
            agent.route("Hi")
            load.agent.set_result(agent)
        except Exception as error:  # Every failure must reach the threads that wait on the future.
            log.error("%s", error, exc_info=not isinstance(error, LabError))
            load.agent.set_exception(error if isinstance(error, LabError) else ModelError(f"{name} failed: {error}"))
        self.on_progress()
        if load.is_ready:  # Most commands need only the reranker, so they must not wait for this.
            with suppress(LabError):  # The first turn that needs the model reports the same error.
                agent.warm()
