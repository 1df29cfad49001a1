"""Loads cases from files and lists, writes them as YAML, and builds them from conversations."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.evals.cases import Case
from hailo_lab.evals.csv_format import CSV_SUFFIXES, read_csv_cases
from hailo_lab.evals.outcomes import TOOL_BY_DEVICE
from hailo_lab.evals.schema import OMITTED, ExpectedCall
from hailo_lab.events import Reply
from hailo_lab.registry import Registry
from hailo_lab.runtime import files, yaml_format

MAX_CASES = 20_000
_MAX_ERRORS = 20

CaseSource = str | Path | Iterable[Case | dict[str, Any]] | None


def load_cases(cases: CaseSource = None, tools: Registry | None = None) -> list[Case]:
    """Load and validate cases. A case without an `id` gets its number, from 1.

    Args:
        cases: A YAML, JSON, JSON Lines or CSV file, or a list. None selects the built-in suite.
        tools: Decides whether a CSV column such as `id` is an argument or a label.
    """
    cases = Path(__file__).with_name("suite.yaml") if cases is None else cases
    if isinstance(cases, str | Path):
        source, entries = str(cases), _read_entries(Path(cases).expanduser(), tools)
    else:
        source, entries = "The list", _enumerate_entries(cases, "The list")
    listed = list(islice(entries, MAX_CASES + 1))
    if len(listed) > MAX_CASES:
        raise InputError(f"{source} exceeds the limit of {MAX_CASES:,} cases. Split it.")
    if not listed:
        raise InputError(f"{source} contains no cases. Add one, such as `- {{say: Hello, calls: []}}`.")
    return collect_cases(partial(_parse_case, number, *entry) for number, entry in enumerate(listed, 1))


def collect_cases(factories: Iterable[Callable[[], Case]]) -> list[Case]:
    """Call each factory and return the cases, or raise one `InputError` that lists the first errors."""
    cases, errors = [], list[str]()
    for factory in factories:
        try:
            cases.append(factory())
        except InputError as error:
            errors.append(str(error))
            if len(errors) == _MAX_ERRORS:
                break
    if errors:
        raise InputError("\n".join(errors))
    return cases


def _parse_case(number: int, location: str, data: Any) -> Case:
    if not isinstance(data, dict | Case):
        raise InputError(f"{location} is not a case: expected a mapping with `say`, and `expect` or `calls`.")
    try:
        case = files.validate_model(Case, data, location)
    except InputError as error:
        say = data.get("say") if isinstance(data, dict) else None
        raise InputError(f"{error} (in {say[:40]!r})" if isinstance(say, str) else str(error)) from None
    return case if case.id else case.model_copy(update={"id": str(number)})


def _enumerate_entries(data: Any, source: object) -> Iterator[tuple[str, Any]]:
    """Yield the location and data of each case in a list, in `{cases: list}`, or of a single case."""
    if isinstance(data, dict) and [str(key).lower() for key in data] == ["cases"]:
        (data,) = data.values()
    if isinstance(data, dict | Case | str) or not isinstance(data, Iterable):
        data = [data]
    return ((f"{source}, case {number}", entry) for number, entry in enumerate(data, 1) if entry is not None)


def _read_entries(path: Path, tools: Registry | None) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if suffix in CSV_SUFFIXES:
        return read_csv_cases(path, tools)
    if suffix in (".jsonl", ".ndjson"):
        return _read_json_lines(path)
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'Cannot read the workbook {path}. Save its sheet with the type "CSV UTF-8".')
    return _enumerate_entries(files.read_data(path, MAX_CASES), path)


def _read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(files.read_text(path).split("\n"), 1):
        try:
            if line.strip():
                yield f"{path}, line {number}", json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise InputError(f"{path}, line {number}: {cause}. Write one complete JSON object per line.") from None


def dump_cases(cases: CaseSource) -> str:
    """Return `cases`, a file or a list, as YAML in short form. `load_cases` reads it back unchanged."""
    entries = []
    for number, case in enumerate(load_cases(cases), 1):
        entry = case.model_dump(mode="json", exclude_defaults=True)
        if case.id == str(number):
            del entry["id"]
        if len(case.say) == 1:
            entry["say"] = case.say[0]
        if case.calls:
            entry["calls"] = [_abbreviate_call(call) for call in case.calls]
        entries.append(entry)
    return yaml_format.dump_yaml(entries)


def _abbreviate_call(call: ExpectedCall) -> Any:
    if call.accept is None:
        return call.name
    if all(len(values) == 1 and values != [OMITTED] for values in call.accept.values()):
        return {call.name: call.arguments}
    return call.model_dump(mode="json")


def case_from_turns(replies: Sequence[Reply]) -> Case:
    """Return a case that expects what `replies`, consecutive turns of one conversation, did.

    A case cannot reproduce a manual change to the bench between turns, so it starts after the last one.
    """
    if not replies:
        raise InputError("Cannot build a case: replies is empty. Send a message first.")
    traces = [reply.trace for reply in replies]
    manual_changes = [index for index, (old, new) in enumerate(pairwise(traces), 1) if old.after != new.before]
    traces = traces[max(manual_changes, default=0) :]
    start, calls = traces[0].before, traces[-1].calls
    changes = _diff_state(start, traces[-1].after)
    case = {"say": [trace.request for trace in traces], "start": start, "expect": changes or None}
    # Different calls can produce one bench state, so a device's call is tested by that state alone.
    if not changes or any(call.name not in TOOL_BY_DEVICE.values() for call in calls):
        case["calls"] = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return files.validate_model(Case, case, "The turn")


def _diff_state(before: Any, after: Any) -> Any:
    """Return the parts of `after` that differ from `before`, at any depth."""
    if not isinstance(after, dict) or before is None:
        return after
    return {key: _diff_state(before.get(key), value) for key, value in after.items() if value != before.get(key)}
