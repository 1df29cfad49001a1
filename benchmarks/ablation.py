"""What each aid is worth on plain functions: from model-only mode up to everything.

python benchmarks/ablation.py [CASES.jsonl] [--limit 40]
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import typer
from plain import DEFAULT_SETS, HEADER, CaseSet, format_row, run_lab

from hailo_lab import Lab
from hailo_lab.agent import deciding
from hailo_lab.errors import InputError
from hailo_lab.prompting.drafting import CallPrefill
from hailo_lab.registry import Registry
from hailo_lab.routing.arguments import Draft
from hailo_lab.routing.decision import Decision, decide_call
from hailo_lab.routing.router import RequestStep

type Decider = Callable[[RequestStep, Draft, Registry, Any], Decision]


def decide_from_model_call(step: RequestStep, draft: Draft, tools: Registry, prompt: Any) -> Decision:
    """Discard the reranker's draft, so that the language model writes every call."""
    if draft.is_generated or not step.match:
        return decide_call(step, draft, tools, prompt)
    return Decision("decline", "the draft is not used", needs_model=True, verification=-1)


def decide_without_verification(step: RequestStep, draft: Draft, tools: Registry, prompt: Any) -> Decision:
    """Run whatever valid call the language model writes for the reranker's tool."""
    if not draft.is_generated or not step.match:
        return decide_from_model_call(step, draft, tools, prompt)
    try:
        return Decision("run", "unverified", calls=[tools.validate_call(step.match.candidate.tool.name, draft.values)])
    except InputError as error:
        return Decision("decline", str(error))


def decide_without_model(step: RequestStep, draft: Draft, tools: Registry, prompt: Any) -> Decision:
    """Never ask the language model for a second opinion."""
    return replace(decide_call(step, draft, tools, prompt), needs_model=bool(draft.generated))


def enable_model_only(lab: Lab) -> None:
    """Switch every aid off."""
    lab.prompt.model_only = True


def main(
    path: Annotated[Path, typer.Argument()] = DEFAULT_SETS[0],
    limit: Annotated[int | None, typer.Option(min=4, help="The size of a seeded sample.")] = None,
) -> None:
    """Print a row for each variant."""
    case_set = CaseSet.load(path, limit)
    print(HEADER, format_row("Model-only mode", run_lab(case_set, enable_model_only)), sep="\n", flush=True)
    no_guess = patch.object(CallPrefill, "predict_continuation", return_value="")
    no_grounding = patch.object(deciding, "ground_call", lambda *items: Draft(items[-1], is_generated=True))
    variants: dict[str, tuple[Decider, list[Any]]] = {
        "The reranker picks the tool, the model writes the call": (
            decide_without_verification,
            [no_guess, no_grounding],
        ),
        "Values checked in code, calls verified, drafted tokens": (decide_from_model_call, []),
        "The reranker's draft alone": (decide_without_model, []),
        "Everything: the model writes only doubtful calls": (decide_call, []),
    }
    for name, (decide, patches) in variants.items():
        with ExitStack() as stack:
            for active in [patch.object(deciding, "decide_call", decide), *patches]:
                stack.enter_context(active)
            print(format_row(name, run_lab(case_set)), flush=True)


if __name__ == "__main__":
    typer.run(main)
