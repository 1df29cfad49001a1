"""Loading of HTTP tools from a tools file in Tooly's format."""

import copy
import difflib
import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, cast
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, ConfigDict

from hailo_lab.errors import InputError
from hailo_lab.registry.approval import find_approval_key
from hailo_lab.registry.definition import TOOL_OPTION_NAMES, Example, Tool
from hailo_lab.registry.endpoint import Endpoint
from hailo_lab.registry.masking import find_private_url_secrets, find_request_secrets, find_secrets
from hailo_lab.runtime import files
from hailo_lab.settings import Duration

_VARIABLE = re.compile(r"\$\{(\w+)\}")

log = logging.getLogger(__name__)


class _ToolEntry(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    name: str
    description: str = ""
    url: str
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda method: str(method).strip().upper())
    ] = "GET"
    headers: dict[str, str] = {}
    timeout: Duration | None = None
    parameters: dict[str, Any] = {}
    pick: str | list[str] | None = None
    examples: list[Example] = []
    acts: bool | None = None
    query: dict[str, Any] | None = None
    answer: str | None = None
    approval: bool = False
    credit: dict[str, str] = {}


def read_tools_file(path: Path, timeout: float) -> list[Tool]:
    """Return the tools in `path`, with `timeout` as their default. An `InputError` names the file and the tool."""
    data = files.read_data(path)
    entries = _normalize_keys(data).get("tools") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{path} is not a tools file. It must look like {{"tools": [...]}}.')
    tools: dict[str, Tool] = {}
    for index, raw_entry in enumerate(entries):
        if not isinstance(raw_entry, dict):
            raise InputError(f"{path}: tools[{index}] must be an object with a name, a description and a url.")
        raw_entry = _normalize_keys(raw_entry)
        location = f"{path}: tools[{index}] ({raw_entry.get('name', 'no name')})"
        for key in sorted(raw_entry.keys() - _ToolEntry.model_fields.keys()):
            # Tooly ignores other keys, but a misspelled `approval` must be an error.
            similar_keys = difflib.get_close_matches(key, _ToolEntry.model_fields.keys() - raw_entry.keys(), 1)
            if similar_keys == ["approval"] or find_approval_key({key: raw_entry[key]}):
                raise InputError(f"{location}: {key} is not a valid key. Write approval, or remove it.")
            hint = f" (did you mean {similar_keys[0]}?)" if similar_keys else ""
            log.warning("%s: hailo_lab does not use %s%s.", location, key, hint)
        entry = files.validate_model(_ToolEntry, raw_entry, location)
        if entry.name in tools:
            raise InputError(f"{location}: duplicate tool name {entry.name!r}. Rename one of the tools.")
        try:
            tools[entry.name] = _build_tool(entry, timeout)
        except InputError as error:
            raise InputError(f"{location}: {str(error).removeprefix(f'Tool {entry.name}: ')}") from None
    # A server may echo one tool's secret in its reply to another tool, so tools on one host share their secrets.
    tools_by_host: dict[str, list[Tool]] = {}
    for tool in tools.values():
        tools_by_host.setdefault(cast(Endpoint, tool.run).host, []).append(tool)
    for host_tools in tools_by_host.values():
        host_secrets = frozenset[str]().union(*(tool.list_secrets() for tool in host_tools))
        for tool in host_tools:
            tool.secrets = host_secrets
    return list(tools.values())


def _normalize_keys(data: dict[Any, Any]) -> dict[str, Any]:
    """Lowercase the keys and drop null and "" values, as Tooly's Go decoder does."""
    return {str(key).strip().lower(): value for key, value in data.items() if value not in (None, "")}


def _get_safe_characters(url_prefix: str) -> str:
    """Return the characters that are not percent-encoded in a variable that follows `url_prefix`."""
    if not url_prefix:
        return ":/?&=@%[]"
    return ":" if "?" in url_prefix or re.fullmatch(r"\w+://[^/]*", url_prefix) else ":/%"


def _build_tool(entry: _ToolEntry, timeout: float) -> Tool:
    secrets: set[str] = set()

    def expand_variables(text: str, is_url: bool = False) -> str:
        def resolve_variable(variable_match: re.Match[str]) -> str:
            if not (value := os.environ.get(variable_match[1], "").strip()):
                raise InputError(f"the variable {variable_match[1]} is not set. Export it before loading the file.")
            secrets.update(find_secrets(variable_match[1], value))
            return quote(value, safe=_get_safe_characters(text[: variable_match.start()])) if is_url else value

        return _VARIABLE.sub(resolve_variable, text)

    options = {key: getattr(entry, key) for key in TOOL_OPTION_NAMES if key in _ToolEntry.model_fields}
    parameters = {"properties": {}, **{key: value for key, value in entry.parameters.items() if value is not None}}
    tool = Tool(entry.name, entry.description or entry.name, copy.deepcopy(parameters), dict, remote=True, **options)
    for name, part in tool.parameters["properties"].items():
        if isinstance(part, dict) and isinstance(part.get("default"), str) and _VARIABLE.search(part["default"]):
            if name not in tool.compiled_schema.hidden:
                raise InputError(f'the model would see the variable in {name}. Add "system": true to it.')
            part["default"] = expand_variables(part["default"])
    if any("device" in part for part in tool.compiled_schema.hidden.values()):
        raise InputError('an HTTP tool cannot take a "device". Remove that key.')

    url = expand_variables(entry.url, is_url=True)
    headers = {name: expand_variables(value) for name, value in entry.headers.items()}
    tool.run = endpoint = Endpoint(entry.method, url, headers, entry.timeout or timeout, entry.pick)
    for name in endpoint.placeholders:
        if name not in tool.parameters["properties"]:
            raise InputError(f"url has {{{name}}}, which is not in parameters.properties. Add it there.")
    argument_names = tool.parameters["properties"].keys() - set(endpoint.placeholders)
    if duplicate_names := endpoint.fixed_query_names & argument_names:
        raise InputError(f"{min(duplicate_names)} is both in the url's query and a parameter. Remove it from the url.")
    if endpoint.placeholders:
        tool.parameters["required"] = list(dict.fromkeys([*parameters.get("required", []), *endpoint.placeholders]))
    if _VARIABLE.fullmatch(entry.url):
        secrets.update(find_private_url_secrets(url))
    tool.secrets = frozenset(secrets) | find_request_secrets(url, headers)
    return tool
