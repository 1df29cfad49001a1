"""Cases, scores and automatic tuning."""

from hailo_lab.evals.case_files import case_from_turns, dump_cases, load_cases
from hailo_lab.evals.cases import Case
from hailo_lab.evals.grid import Grid, Run
from hailo_lab.evals.grid_runner import compare_models
from hailo_lab.evals.report import Comparison, Report
from hailo_lab.evals.runner import evaluate
from hailo_lab.evals.scoring import CaseResult
from hailo_lab.evals.tuning import Tuning, teach, tune

__all__ = [
    "Case",
    "CaseResult",
    "Comparison",
    "Grid",
    "Report",
    "Run",
    "Tuning",
    "case_from_turns",
    "compare_models",
    "dump_cases",
    "evaluate",
    "load_cases",
    "teach",
    "tune",
]
