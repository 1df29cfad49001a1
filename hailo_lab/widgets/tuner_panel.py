"""The panel of `lab.tuner()`: edit a copy of the prompt, and compare it with the current prompt."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path

import ipywidgets as w

from hailo_lab.agent import Agent
from hailo_lab.display.plot import Point, render_plot_svg
from hailo_lab.errors import InputError
from hailo_lab.evals import Case, CaseResult, Report, evaluate, load_cases, teach
from hailo_lab.evals.case_files import CaseSource
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.runtime import files
from hailo_lab.widgets.bench import LiveBench
from hailo_lab.widgets.job import Job, make_box, make_heading, stream_turn
from hailo_lab.widgets.panel import Panel
from hailo_lab.widgets.prompt_editor import PromptEditor
from hailo_lab.widgets.text_input import TextInput

MAX_VISIBLE_FAILURES = 6


@dataclass(frozen=True)
class TunerRun:
    """The report of one prompt. `cache_key` holds every input other than `cases` that the report depends on."""

    label: str
    cases: list[Case] | None
    cache_key: object
    report: Report


class Tuner(Panel):
    """A panel that compares prompt A, the agent's, with prompt B, which is A plus the edits. Both run in a sandbox.

    Attributes:
        runs: All runs so far, including cancelled ones.
        job: The background job. `job.wait()` blocks until it ends.
    """

    def __init__(self, agent: Agent, cases: CaseSource = None) -> None:
        self._cleanups: list[Callable[[], object]] = []
        self.agent, self.job, self.editor = agent, Job(), PromptEditor(agent)
        self.cases = None if cases is None else load_cases(cases, agent.tools)
        self._cases_path = Path(cases).expanduser().absolute() if isinstance(cases, str | Path) else None
        self.runs: list[TunerRun] = []
        self._saved_texts: dict[Path, str] = {}
        self._bench = agent.bench.create_simulated_copy(agent.settings)
        self._sandbox_agent = agent.fork_conversation(bench=self._bench)  # It owns the automations that Try creates.
        self._cleanups = [
            agent.bench.add_subscriber(partial(self._bench.copy_devices, agent.bench)),
            agent.bench.add_stop_handler(self._bench.emergency_stop),
            agent.bench.add_stop_handler(self.job.cancel.set),
            self._sandbox_agent.automations.close,
        ]
        self._answer, self._verdict, self._plot, self._failures = w.HTML(), w.HTML(), w.HTML(), make_box("hl-stack")
        self._progress = w.IntProgress(layout={"width": "auto", "flex": "1", "height": "14px"})
        sentence_input = TextInput("Try one sentence on prompt B", "Try", self.try_sentence)
        path = w.Text("prompt.yaml", tooltip="The file that Save B writes", layout={"width": "9em"})
        actions = [
            self.job.make_button("Keep B", self.apply_edits, tooltip="Make it the lab's prompt"),
            self.job.make_button("Discard", self.editor.discard_edits, tooltip="Drop the edits"),
            self.job.make_button("Save B to", lambda: self._save_prompt(path.value)),
        ]
        run_button = self._run_button = self.job.make_button("Run the suite", self.run, "primary")
        self.job.idle_widgets = [sentence_input, run_button]
        bench_view = LiveBench(self._sandbox_agent, emergency_stop=agent.bench.emergency_stop)
        results = make_box("hl-columns", self._failures, self._plot)
        run_controls = make_box("hl-row", run_button, self.job.stop_button, self._progress)
        children = [
            make_box("hl-main", self.editor, make_box("hl-row", *actions, path)),
            make_box("hl-side", bench_view, make_box("hl-row", sentence_input), self._answer),
            make_box("hl-wide", run_controls, self.job.status_line, self._verdict, results),
        ]
        super().__init__(children, bench_view)
        self._update_cases()
        self.job.set_status("A is the lab's prompt. B is A with your edits, and changes nothing until you keep it.")

    def close(self) -> None:
        """Stop following the lab's bench, cancel the sandbox's automations and close the widget."""
        while self._cleanups:
            self._cleanups.pop()()
        super().close()

    def refresh_controls(self) -> None:
        """Update the form from the agent's prompt, and the case count from the cases file."""
        self.editor.refresh_fields()
        with suppress(InputError):  # A run reports an invalid file.
            self._update_cases()

    def try_sentence(self, text: str) -> bool:
        """Start one turn for `text` on prompt B in a new conversation, or return False if a job is running."""
        return self.job.start(partial(self._run_sentence, text))

    def run(self) -> bool:
        """Start evaluating A and B, or return False if a job is running. An unchanged prompt reuses its report."""
        return self.job.start(self._compare_prompts)

    def apply_edits(self) -> None:
        """Replace the agent's prompt with B."""
        self.agent.prompt = self.editor.build_prompt()
        self.editor.discard_edits()
        self.job.set_status("B is now the lab's prompt, and so the new A.")

    def _update_cases(self) -> None:
        if self._cases_path:
            self.cases = load_cases(self._cases_path, self.agent.tools)
        if self.cases:
            self._run_button.description = f"Run {len(self.cases)} case{'s' if self.cases[1:] else ''}"

    def _save_prompt(self, path: str) -> None:
        prompt, file = self.editor.build_prompt(), Path(path).expanduser().resolve()
        if file.exists() and files.read_text(file) not in (self._saved_texts.get(file), prompt.to_yaml()):
            raise InputError(f"Cannot overwrite {path}: this panel did not write its content. Enter another name.")
        prompt.save(file)
        self._saved_texts[file] = files.read_text(file)
        self.job.set_status(f"Saved. Load it with lab.prompt = {path!r}, or with --prompt.")

    def _run_sentence(self, text: str) -> None:
        self.editor.refresh_fields()
        tools = Sandbox(self.agent.tools, self.agent.settings).tools.copy(self._bench)
        agent = self.agent.fork_conversation(bench=self._bench, prompt=self.editor.build_prompt(), tools=tools)
        self._sandbox_agent.tools, agent.automations = agent.tools, self._sandbox_agent.automations
        stream_turn(self._answer, partial(agent.stream, text, self.job.cancel))

    def _compare_prompts(self) -> None:
        self.editor.refresh_fields()
        self._update_cases()
        cases = self.cases
        a, b = self.agent.prompt.model_copy(deep=True), self.editor.build_prompt()
        reports = [self._evaluate_prompt("A", a, cases)]
        if b != a and reports[0].complete:
            reports.append(self._evaluate_prompt("B", b, cases))
        last = reports[-1]
        self._show_results(reports[0], last)
        if not last.complete:
            self.job.set_status(f"Stopped after {len(last.results)} of {last.total} cases, which are kept.")
        else:
            self.job.set_status("A and B are the same. Edit the form to compare them." if a == b else "")

    def _evaluate_prompt(self, letter: str, prompt: Prompt, cases: list[Case] | None) -> Report:
        tools = [(tool, tool.description, tool.schema, tool.examples) for tool in self.agent.tools]
        cache_key = (prompt, self.agent.model, tools, set(self.agent.disabled))
        for run in self.runs:
            if (run.cases, run.cache_key) == (cases, cache_key) and run.report.complete:
                return run.report

        def show_progress(_result: CaseResult, done_count: int, total: int) -> None:
            self._progress.max, self._progress.value = total, done_count
            self.job.set_status(f"Prompt {letter}: {done_count} of {total} cases")

        self._progress.value = 0
        self.job.set_status(f"Prompt {letter}: reading the prompt")
        agent = self.agent.fork_conversation(prompt=prompt)
        report = evaluate(agent, cases, progress=False, on_result=show_progress, cancel=self.job.cancel)
        if report.results:
            number = sum(run.label.startswith(letter) for run in self.runs) + 1
            suffix = "" if report.complete else f" (stopped: {len(report.results)} of {report.total})"
            self.runs.append(TunerRun(f"{letter}{number}{suffix}", cases, cache_key, report))
        return report

    def _show_results(self, a: Report, b: Report) -> None:
        if b.results:
            self._verdict.value = (a if a is b else a.compare(b))._repr_html_()
        # A score on other cases, or on only some of them, is not comparable.
        comparable_runs = [run for run in self.runs if run.cases == self.cases and run.report.complete]
        points = [
            Point(run.label, run.report.latency[50], run.report.score, run.report.interval) for run in comparable_runs
        ]
        omitted_labels = [
            f"{run.label} (other cases)" if run.report.complete else run.label
            for run in self.runs
            if run not in comparable_runs
        ]
        caption = f'<p class="hl hl-muted">Not plotted: {", ".join(omitted_labels)}</p>' if omitted_labels else ""
        self._plot.value = (render_plot_svg(points) if points else "") + caption
        scratch_prompt = self.agent.prompt.model_copy(deep=True)
        teachable = [result.case for result in b.failures if teach(scratch_prompt, result.case)]
        rows = [self._make_failure_row(case) for case in teachable[:MAX_VISIBLE_FAILURES]]
        self._failures.children = [make_heading("Teach a failure to B"), *rows] if rows else []

    def _make_failure_row(self, case: Case) -> w.Box:
        def add_case() -> None:
            self.editor.add_case(case)
            add_button.description, add_button.disabled = "Added", True
            self.job.set_status("That case is now in the prompt, so passing it proves little. Judge B on new cases.")

        if not case.expected_tool_names:
            label = "Add as no-tool sentence"
        elif case.calls and case.calls[0].arguments is not None:
            label = f"Add as example of {case.calls[0]}"
        else:
            label = f"Add as example of {case.expected_tool_names[0]}, without arguments"
        add_button = self.job.make_button(label, add_case, tooltip=label)
        return make_box(
            "hl-failure", w.HTML(f'<div class="hl mathjax_ignore">“{escape(case.say[0])}”</div>'), add_button
        )

    def __repr__(self) -> str:
        return "<Tuner panel: run this cell in JupyterLab to use it>"
