"""Runs the same cases over several models, prompts and modes, with one model loaded at a time."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, get_args

from hailo_lab.agent import Agent
from hailo_lab.backends import Model, open_model, split_model_name, validate_model_name
from hailo_lab.errors import InputError, LabError, ModelError
from hailo_lab.evals.case_files import CaseSource
from hailo_lab.evals.cases import Case
from hailo_lab.evals.grid import Grid, Mode, Run
from hailo_lab.evals.model_memory import close_model, suspend_model
from hailo_lab.evals.report import Report, write_report
from hailo_lab.evals.runner import compute_setup_digest, evaluate, select_cases
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.prompting.prompt import Prompt

type PromptSource = Prompt | str | Path
type PromptSources = Mapping[str, PromptSource] | Sequence[PromptSource] | PromptSource | None


class _CancelledError(Exception):
    """The `cancel` event was set."""


@dataclass(frozen=True)
class _Job:
    """A run, the agent with its prompt and settings, and the path of its checkpoint."""

    run: Run
    agent: Agent
    path: Path | None


def compare_models(
    agent: Agent,
    cases: CaseSource = None,
    *,
    models: Sequence[str] | str | None = None,
    prompts: PromptSources = None,
    modes: Sequence[str] | str | None = None,
    save: str | Path | None = None,
    progress: bool = True,
    cancel: threading.Event | None = None,
    live: bool = False,
    loose: bool = False,
) -> Grid:
    """Evaluate `cases` for every combination of `models`, `prompts` and `modes`. See `evaluate` for the other options.

    One model is loaded at a time. The model of `agent` is unloaded too, and loads again on its next request.
    If a model fails, its runs record the error in `report.stopped`, and the other models still run.

    Args:
        models: Model names. None selects the model of `agent`.
        prompts: `Prompt`s or paths, in a list or in a dict by label. None selects the prompt of `agent`.
        modes: `assisted`, `model-only` or both. None selects the mode that each prompt has.
        save: The path of the grid. Each run is saved in the directory `<save>.runs`, and is resumed or reused.
    """
    names = _validate_models(models, agent.model)
    variants = _build_variants(_load_prompts(prompts, agent.prompt), modes)
    selected = select_cases(agent, cases, loose)
    Sandbox(agent.tools, agent.settings, live).validate_cases(selected)
    path = Path(save).expanduser() if save else None
    if path:
        Grid.check_destination(path)
    jobs = [_create_job(agent, name, *variant, selected, live, path) for name, variant in product(names, variants)]
    grid = Grid(runs=[job.run for job in jobs])
    is_new_file = bool(path and not path.exists())
    if path and is_new_file:
        write_report(grid, path)  # An unwritable directory fails before any model loads.
    try:
        _run_jobs(agent, jobs, progress, cases=selected, cancel=cancel, live=live)
    except KeyboardInterrupt:
        grid.stopped = "interrupted"
    except _CancelledError:
        grid.stopped = "cancelled"
    if path and (is_new_file or not grid.stopped):
        write_report(grid, path)
    return grid


def _validate_models(models: Sequence[str] | str | None, own_model: Model) -> list[str]:
    names = [own_model.name] if models is None else [models] if isinstance(models, str) else list(models)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'models must be a list of model names, such as ["embedded", "hailo"]; got {models!r}.')
    for name in names:
        if name != own_model.name:
            with suppress(ModelError):  # A backend that is not installed fails only its own runs.
                validate_model_name(name)
    return list({split_model_name(name): name for name in names}.values())


def _load_prompts(prompts: PromptSources, own_prompt: Prompt) -> dict[str, Prompt]:
    if prompts is None:
        return {"current": own_prompt}
    if not isinstance(prompts, Mapping):
        sources = [prompts] if isinstance(prompts, Prompt | str | Path) else prompts
        prompts = {f"prompt {n}" if isinstance(p, Prompt) else str(p): p for n, p in enumerate(sources, 1)}
    if not prompts or not all(isinstance(source, Prompt | str | Path) for source in prompts.values()):
        raise InputError("prompts must hold at least one prompt, and each must be a Prompt or the path of a saved one.")
    return {str(label): p if isinstance(p, Prompt) else Prompt.load(p) for label, p in prompts.items()}


def _build_variants(prompts: dict[str, Prompt], modes: Sequence[str] | str | None) -> list[tuple[str, Prompt]]:
    """Return the label and a copy of each prompt, once for each mode."""
    if modes is None:
        return list(prompts.items())
    modes = [modes] if isinstance(modes, str) else list(modes)
    if not modes or not all(mode in get_args(Mode) for mode in modes):
        raise InputError(f"Invalid modes {modes!r}: expected assisted, model-only or both in a list.")
    return [
        (label, prompt.model_copy(update={"model_only": mode == "model-only"}))
        for (label, prompt), mode in product(prompts.items(), dict.fromkeys(modes))
    ]


def _create_job(
    agent: Agent, model_name: str, label: str, prompt: Prompt, cases: list[Case], live: bool, grid_path: Path | None
) -> _Job:
    """Return the job for one combination, with its saved report if there is one. No model is loaded."""
    fork = agent.fork_conversation(prompt=prompt)
    fork.approve = agent.approve
    # The job overrides these settings, so a change to them must not invalidate its checkpoint.
    fork.settings = agent.settings.model_copy(update={"model": model_name, "prompt": None, "model_only": False})
    report, path = Report(model=model_name, total=len(cases)), None
    if grid_path:
        digest = compute_setup_digest(fork, live, [model_name, label, [case.model_dump(mode="json") for case in cases]])
        path = grid_path.with_name(f"{grid_path.name}.runs") / f"{digest}.json"
        report = Report.load(path) if path.exists() else report
    mode: Mode = "model-only" if prompt.model_only else "assisted"
    return _Job(Run(model=model_name, prompt=label, mode=mode, report=report, is_reused=report.complete), fork, path)


def _run_jobs(agent: Agent, jobs: list[_Job], progress: bool, **options: Any) -> None:
    """Run the incomplete `jobs`. Those of the model of `agent` run first, because it is already loaded."""
    groups: dict[tuple[str, str], list[_Job]] = {}
    for job in jobs:
        groups.setdefault(split_model_name(job.run.model), []).append(job)
    groups = {key: group for key, group in groups.items() if not all(job.run.report.complete for job in group)}
    if not groups:
        return
    own_jobs = groups.pop(split_model_name(agent.model.name), [])
    _evaluate_jobs(own_jobs, agent.model, progress, **options)
    with suspend_model(agent.model, agent.settings) as memory_mb:
        _record_memory(own_jobs, memory_mb)
        for group in groups.values():
            _load_and_evaluate(group, progress, **options)


def _load_and_evaluate(jobs: list[_Job], progress: bool, **options: Any) -> None:
    """Load the model of `jobs`, run them, and unload it."""
    if options["cancel"] and options["cancel"].is_set():
        raise _CancelledError
    name, settings = jobs[0].run.model, jobs[0].agent.settings
    try:
        model = open_model(name, settings)
    except Exception as error:  # noqa: BLE001  Converting an unknown checkpoint can raise anything.
        for report in (job.run.report for job in jobs if not job.run.report.complete):
            report.stopped = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
        return
    try:
        _evaluate_jobs(jobs, model, progress, **options)
    finally:
        memory_mb = None
        with suppress(ModelError):  # If the device stays occupied, the next model reports that.
            memory_mb = close_model(model, settings)
        _record_memory(jobs, memory_mb)


def _evaluate_jobs(jobs: list[_Job], model: Model, progress: bool, **options: Any) -> None:
    for job in jobs:
        run = job.run
        if run.report.complete:
            continue
        agent = job.agent.fork_conversation()  # `job.agent` must not keep `model` alive.
        agent.model, agent.approve = model, job.agent.approve
        label = progress and f"{run.model}, {run.prompt}, {run.mode}"
        try:
            run.report = evaluate(agent, save=job.path, progress=label, **options)
        except LabError as error:
            run.report.stopped = str(error)
        if run.report.stopped == "interrupted":
            raise KeyboardInterrupt
        if run.report.stopped == "cancelled":
            raise _CancelledError


def _record_memory(jobs: Iterable[_Job], memory_mb: int | None) -> None:
    for job in jobs:
        if memory_mb is not None and job.run.report.results:
            job.run.report.memory_mb = memory_mb
            if job.path:
                write_report(job.run.report, job.path)
