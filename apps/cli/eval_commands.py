"""`hailo-lab eval` and `hailo-lab tune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hailo_lab.apps.cli.options import (
    Config,
    Debug,
    Model,
    ModelOnly,
    PromptFile,
    Tools,
    apply_tool_options,
    load_command_settings,
    open_lab,
)
from hailo_lab.apps.cli.terminal import (
    ask_approval,
    escape_control_characters,
    escape_json_controls,
    print_error,
    print_note,
)
from hailo_lab.errors import InputError

if TYPE_CHECKING:
    from hailo_lab.evals import Grid
    from hailo_lab.evals.case_files import CaseSource
    from hailo_lab.settings import Settings

_CASES_HELP = "A YAML, JSON Lines or CSV file of cases."


def _preload_cases(path: Path) -> "CaseSource":
    """Report errors in the file before the model loads. CSV is read again later, against the tools' parameters."""
    from hailo_lab.evals import load_cases
    from hailo_lab.evals.csv_format import CSV_SUFFIXES

    cases = load_cases(path)
    return path if path.suffix.lower() in CSV_SUFFIXES else cases


def evaluate_cases(
    cases: Annotated[Path | None, typer.Argument(help=f"{_CASES_HELP} Without one, the shipped suite.")] = None,
    save: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Write the report as .json, which resumes, .html or .csv. Repeatable."),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="PATH", help="An earlier JSON report to compare with.")
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Exit with 1 if the score is below this, such as 0.9.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Really run the tools that act or use the network.")] = False,
    loose: Annotated[bool, typer.Option("--loose", help="Match every case as if it had `loose: true`.")] = False,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", "-m", metavar="NAME", help="Such as embedded or hailo. Repeat it to compare models."),
    ] = None,
    tools: Tools = None,
    config: Config = None,
    prompts: Annotated[
        list[Path] | None,
        typer.Option("--prompt", metavar="PATH", help="A saved prompt. Repeat it to compare prompts."),
    ] = None,
    modes: Annotated[
        list[str] | None,
        typer.Option("--mode", metavar="MODE", help="assisted or model-only. Repeat it to compare both."),
    ] = None,
    model_only: ModelOnly = False,
    debug: Debug = False,
) -> None:
    """Score a model on a set of cases, on a simulated bench. Or compare several models, prompts and modes."""
    from hailo_lab.evals import Grid, Report
    from hailo_lab.evals.report import is_json_path

    # Validate the arguments before a model loads.
    models, prompts = models or [], prompts or []
    is_grid = len(models) > 1 or len(prompts) > 1 or bool(modes)
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score is a share from 0 to 1, not {min_score:g}. For 90%, write 0.9.")
    if modes and model_only:
        raise InputError("--model-only conflicts with --mode. Use --mode model-only instead.")
    if is_grid and compare:
        raise InputError("--compare needs a single run. Remove it, or give one --model, one --prompt and no --mode.")
    source = _preload_cases(cases) if cases else None
    baseline = Report.load(compare) if compare else None
    paths = sorted(save or [], key=is_json_path, reverse=True)
    for path in paths:
        (Grid if is_grid else Report).check_destination(path)
    options: dict[str, Any] = {
        "save": next(iter(paths), None),
        "live": live,
        "loose": loose,
        "progress": sys.stderr.isatty(),
    }
    result: Grid | Report
    if is_grid:
        settings = load_command_settings(config, debug, model_only=model_only or None)
        result = _compare_models(settings, tools, source, models, prompts, modes=modes, **options)
    else:
        model, prompt = next(iter(models), None), next(iter(prompts), None)
        with open_lab(model, tools, "simulator", config, prompt, debug, model_only) as lab:
            lab.approve = ask_approval
            result = lab.evaluate(source, **options)
    for path in paths[1:]:
        if not (result.stopped and path.exists()):
            result.save(path)
    typer.echo(escape_json_controls(result.to_json()) if as_json else escape_control_characters(result.to_text()))
    if baseline and isinstance(result, Report) and result.results:
        typer.echo("\n" + escape_control_characters(baseline.compare(result)), err=as_json)
    if not result.complete:
        is_resumable = paths and (is_grid or is_json_path(paths[0]))
        print_note(
            "Run the same command to resume." if is_resumable else "With --save report.json, a stopped run resumes."
        )
        raise typer.Exit(130 if result.stopped == "interrupted" else 1)
    score = min(run.report.score for run in result.runs) if isinstance(result, Grid) else result.score
    if min_score is not None and score < min_score:
        print_error(f"The score of {score:.4g} is below --min-score {min_score:g}.")
        raise typer.Exit(1)


def _compare_models(
    settings: "Settings",
    tools: list[str] | None,
    cases: "CaseSource",
    models: list[str],
    prompt_paths: list[Path],
    **options: Any,
) -> "Grid":
    """Call `compare_models` from a Lab that holds no language model, so that only the models with work are loaded."""
    from hailo_lab.backends import get_model_name
    from hailo_lab.evals import compare_models
    from hailo_lab.lab import Lab, load_prompt
    from hailo_lab.testing import ScriptedModel

    prompts = {str(path): load_prompt(settings.model_copy(update={"prompt": path})) for path in prompt_paths}
    placeholder = ScriptedModel()
    placeholder.name = "\0"  # No command line argument can select it.
    with Lab(placeholder, None, "simulator", settings, prepare_tools=lambda r: apply_tool_options(r, tools)) as lab:
        lab.approve = ask_approval
        return compare_models(
            lab.agent, cases, models=models or [get_model_name(settings)], prompts=prompts or None, **options
        )


def tune_prompt(
    cases: Annotated[Path, typer.Argument(help=_CASES_HELP)],
    save: Annotated[Path, typer.Option(metavar="PATH", help="The output file for the prompt.")] = Path("prompt.yaml"),
    seconds: Annotated[int, typer.Option(min=1, help="The time budget.")] = 600,
    tokens: Annotated[int | None, typer.Option(min=0, help="The token budget for examples.")] = None,
    seed: Annotated[int, typer.Option(help="Decides which cases are held out.")] = 0,
    keep: Annotated[bool, typer.Option("--keep", help="Save the new prompt even with no clear gain.")] = False,
    model: Model = None,
    tools: Tools = None,
    config: Config = None,
    prompt: PromptFile = None,
    model_only: ModelOnly = False,
    debug: Debug = False,
) -> None:
    """Search for a better prompt, and save it if it is clearly better on held-out cases."""
    source = _preload_cases(cases)
    if save.exists() and not (prompt and prompt.exists() and save.samefile(prompt)):
        raise InputError(f"{save} exists. Build on it with --prompt {save}, or choose another name with --save.")
    if not save.parent.is_dir():
        raise InputError(f"There is no folder {save.parent}. Create it, or choose another with --save.")
    with open_lab(model, tools, "simulator", config, prompt, debug, model_only) as lab:
        tuning = lab.tune(source, seconds=seconds, tokens=tokens, seed=seed, progress=sys.stderr.isatty())
    typer.echo(escape_control_characters(repr(tuning)))
    if tuning.improved or keep:
        tuning.candidate.save(save)
        print_note(f"Saved the new prompt. Use it with --prompt {save}")
    else:
        print_note("Nothing was saved. With --keep, the new prompt is saved anyway.")
