"""Cases from CSV as spreadsheets save it, and results to CSV that a spreadsheet can open safely."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.registry import Registry
from hailo_lab.registry.arguments import find_matching_name
from hailo_lab.runtime import files

CSV_SUFFIXES = (".csv", ".tsv")

_MAX_TITLE_ROWS = 50
_CASE_COLUMNS = ("id", "kind", "source", "loose")
_NO_TOOL = ("", "none", "nothing", "no tool", "-", "n/a")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"(?![1-9]\d{0,10}\Z|0\Z)\s*\d[\d\s.,:/%eE+-]*\Z")

log = logging.getLogger(__name__)


def read_csv_cases(path: Path, tools: Registry | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the data of each case. A row with a tool and no `say` adds a call to the case above.

    Cells stay text, which the sandbox converts to each parameter's type.
    """
    case: tuple[str, dict[str, Any]] | None = None
    ignored_columns: set[str] = set()
    all_parameters = {parameter for tool in tools or () for parameter in tool.schema["properties"]}
    is_parameter = cache(lambda column: any(find_matching_name(column, [parameter]) for parameter in all_parameters))
    for location, row, has_decimal_comma in _read_rows(path):
        say, name = row.pop("say"), row.pop("tool")
        tool = (
            tools[found]
            if tools and (found := name if name in tools else find_matching_name(name, tools.names))
            else None
        )
        parameters = tool.schema["properties"] if tool else {}
        takes_any_argument = not tools or (tool and "properties" not in tool.parameters)
        labels, arguments = {}, {}
        for column, cell in row.items():
            if parameter := column if column in parameters else find_matching_name(column, parameters):
                is_number = parameters[parameter].get("type") in ("number", "integer")
                arguments[column] = _convert_decimal_comma(cell, location) if is_number and has_decimal_comma else cell
            elif column.lower() in _CASE_COLUMNS:
                labels[column.lower()] = cell
            elif takes_any_argument or is_parameter(column):
                arguments[column] = cell
            elif cell:
                ignored_columns.add(column)
        values = {column: cell for column, cell in arguments.items() if cell}
        name = tool.name if tool else name
        has_call = tool or name.lower() not in _NO_TOOL
        calls = [{"name": name, "arguments": values} if arguments else name] if has_call else []
        if tools and values and not calls:
            raise InputError(f"{location} has a value under {min(values)!r} but no tool. Fill in `tool`.")
        if say:
            yield from filter(None, [case])
            case = location, {"say": say, "calls": calls} | {key: labels.get(key) or None for key in _CASE_COLUMNS}
        elif case and calls:
            case[1]["calls"] += calls
        elif name:
            raise InputError(f"{location} has an empty `say` cell. Fill it in, or delete the row.")
    yield from filter(None, [case])
    if ignored_columns:
        log.warning("%s: ignored the columns %s, since no tool has such a parameter.", path, sorted(ignored_columns))


def _read_rows(path: Path) -> Iterator[tuple[str, dict[str, str], bool]]:
    """Yield each row below the header as (location, column name to cell, whether decimal commas are possible)."""
    text = files.read_text(path).replace("\xa0", " ")
    delimiter, header_index, header = _find_header(text, path)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice. Rename or delete one.")
    row_number = header_index + 1
    try:
        for cells in islice(_split_rows(text, delimiter), row_number, None):
            row_number += 1
            location = f"{path}, row {row_number}"
            if any(cell for index, cell in enumerate(cells) if index >= len(header) or not header[index]):
                hint = f"Name the column, or quote the text that contains {delimiter!r}"
                raise InputError(f"{location} has a value in a column with no name. {hint}.")
            if any(cells) and cells != ["```"] and _normalize_header(cells) != header:
                row = {name: cells[index] if index < len(cells) else "" for index, name in enumerate(header) if name}
                yield location, row, delimiter != ","
    except csv.Error as error:
        raise InputError(f"{path}, row {row_number + 1}: {error}. Check the quotes in that row.") from None


def _split_rows(text: str, delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    # Strict parsing refuses an unclosed quote, and would also refuse a space after a closing one.
    lines = (
        re.sub(rf'" +(?={delimiter}|$)', '"', line) if line.count('"') == 2 else line for line in io.StringIO(text)
    )
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _normalize_header(cells: Sequence[str]) -> list[str]:
    return [cell.lower() if cell.lower() in ("say", "tool") else cell for cell in cells]


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter, the row index and the column names of the first row that names `say` and `tool`."""
    for delimiter in ",;\t":
        rows = _split_rows(text[: csv.field_size_limit()], delimiter, strict=False)
        for index, header in enumerate(map(_normalize_header, islice(rows, _MAX_TITLE_ROWS))):
            if {"say", "tool"} <= set(header):
                return delimiter, index, header
    raise InputError(f"{path} has no header row with the columns `say` and `tool`. Add one, such as: say,tool,speed")


def _convert_decimal_comma(cell: str, location: str) -> str:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
        hint = "Remove the thousands separator, or add a 0 after the decimals"
        raise InputError(f"{location}: {cell} is ambiguous in a file that is not separated by commas. {hint}.")
    return cell.replace(",", ".") if re.fullmatch(r"[-+]?\d+,\d+", cell) else cell


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """Return CSV with a byte order mark, which Excel needs to read UTF-8.

    Text that a spreadsheet would run as a formula, or convert to a number or a date, gets a leading apostrophe.
    """
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS)
    writer.writerow(columns)
    writer.writerows([_escape_cell(row[column]) for column in columns] for row in rows)
    return "\ufeff" + output.getvalue()


def _escape_cell(value: Any) -> Any:
    is_converted = isinstance(value, str) and (_FORMULA.match(value) or _NUMBER_OR_DATE.match(value))
    return f"'{value}" if is_converted else value
