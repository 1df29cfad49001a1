"""Cases kept in a spreadsheet, and reports exported to one."""

import csv
from contextlib import closing

import pytest

from hailo_lab import LabError
from hailo_lab.evals import CaseResult, Report, load_cases
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.registry import open_registry
from hailo_lab.settings import Settings


def oven(celsius: float, fan: bool = False, code: str = "") -> None:
    """Heat the oven."""


def delete_timer(id: int) -> None:
    """Delete a timer."""


COMMAS = """say,tool,celsius,fan,code,id
"Bake at 180.5, with the fan",oven,180.5,true,007,bake
Préchauffe à 90,oven,90,,,
,delete_timer,,,,4
Nice oven,,,,,
"""
SEMICOLONS = (
    "\ufeffKitchen cases;;\r\n\r\n; Say ;TOOL;Celsius;Fan;code;ID;Notes;\r\n"
    ";Bake at 180.5, with the fan;oven;180,5;TRUE;007;bake;checked\r\n;;;;\r\n"
    '; "Préchauffe\xa0à 90" ;OVEN ;90,00\r\n;;delete_timer;;;;4\r\n;Nice oven;None\r\n'
)
EXPECTED = [
    ("bake", "Bake at 180.5, with the fan", [("oven", {"celsius": 180.5, "fan": True, "code": "007"})]),
    ("2", "Préchauffe à 90", [("oven", {"celsius": 90}), ("delete_timer", {"id": 4})]),
    ("3", "Nice oven", []),
]


def load_validated_cases(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with closing(open_registry([oven, delete_timer], None, Settings())) as tools:
        cases = Sandbox(tools, tools.settings).validate_cases(load_cases(path, tools))
    return [(case.id, case.say[0], [(call.name, call.arguments) for call in case.calls]) for case in cases]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", COMMAS), ("a.CSV", "sep=,\n" + COMMAS), ("a.csv", SEMICOLONS), ("a.tsv", SEMICOLONS.replace(";", "\t"))],
)
def test_every_dialect_gives_the_same_typed_cases(tmp_path, name, text):
    assert load_validated_cases(tmp_path / name, text) == EXPECTED


def test_a_column_that_no_tool_takes_is_reported_and_ignored(tmp_path, caplog):
    cases = load_validated_cases(tmp_path / "a.csv", "say,tool,celsius,Author\nBake,oven,90,Kim\nHi,,,Bo\n```")
    assert [calls for _, _, calls in cases] == [[("oven", {"celsius": 90})], []] and "Author" in caplog.text


def test_a_file_without_argument_columns_accepts_any_arguments(tmp_path):
    assert load_validated_cases(tmp_path / "a.csv", "say,tool\nBake,oven") == [("1", "Bake", [("oven", None)])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sentence,function\nBake,oven", "`say` and `tool`"),
        ("say,tool,fan,fan\nBake,oven,1,0", "'fan' twice"),
        ("say,tool\nHi, there,oven", "row 2 .*quote"),
        ('say,tool\nHi,\n"Bake,oven\nHello,', "row 3.*quotes"),
        ("say,tool,celsius\nBake,,90", "row 2 .*no tool"),
        ("say,tool,celsius\n,oven,90", "row 2 .*empty `say`"),
        ("say;tool;celsius\nBake;oven;1.250", "row 2: 1.250 is ambiguous"),
        ("say,tool,celsius\nBake,oven,warm", "celsius cannot be"),
        ("say,tool\nCafé,".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_invalid_sheet_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(LabError, match=message):
        load_validated_cases(tmp_path / "a.csv", text)


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        *((text, "'") for text in ("=1+1", "-5 degrees", "@home", "+44 20", "007", "3/4")),
        ('Say "é",\nok', ""),
        ("42", ""),
    ],
)
def test_an_exported_cell_stays_text(tmp_path, text, prefix):
    (case,) = load_cases([{"say": text, "calls": []}])
    report = Report(total=1, results=[CaseResult(case=case, passed=True, text=text, seconds=0.5)])
    report.save(tmp_path / "report.csv")
    report.save(tmp_path / "report.csv")
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["say"], row["text"], row["passed"], row["seconds"]) == (prefix + text, prefix + text, "True", "0.5")
