"""Compilation of a tool's JSON Schema into a validator, a schema for the model and the hidden properties."""

import copy
import itertools
import json
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from hailo_lab.errors import InputError
from hailo_lab.registry.masking import is_credential

Json = dict[str, Any]

MAX_DEPTH = 32
MAX_NODE_COUNT = 20_000
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_APPLICATORS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
"""The keywords whose value is a subschema or a list of subschemas."""
_IGNORED_KEYWORDS = ("$defs", "definitions", "$schema", "$id", "title", "discriminator")


class CompiledSchema:
    """The compiled form of `source`. The constructor raises an `InputError` that locates an invalid keyword.

    Attributes:
        source: A copy of the original schema.
        validation_schema: The schema of a caller's arguments, with references inlined and hidden properties removed.
        model_schema: `validation_schema` without null branches, which distract a small model.
        hidden: The schemas of the properties that have `"system": true` or a credential as their default.
    """

    def __init__(self, source: Any) -> None:
        if not isinstance(source, dict) or source.get("type", "object") != "object":
            raise InputError('parameters must be a JSON Schema such as {"type": "object", "properties": {}}.')
        other_keys = source.keys() - {*_APPLICATORS, *_IGNORED_KEYWORDS, "patternProperties", "propertyNames"}
        if "properties" not in source and any(isinstance(source[key], dict) for key in other_keys):
            raise InputError('parameters must list the arguments inside "properties". Move them there.')
        inlined = _inline_references(source)
        _build_validator(inlined)
        self.source = copy.deepcopy(source)

        properties = {
            name: part if isinstance(part, dict) else {} for name, part in inlined.get("properties", {}).items()
        }
        self.hidden: Json = {name: part for name, part in properties.items() if _is_hidden(name, part)}
        for name, part in self.hidden.items():
            if "default" not in part and not part.get("device"):
                raise InputError(f'parameters.properties.{name} is "system", so it needs a "default". Add one.')
        if missing := [name for name in inlined.get("required", []) if name not in properties]:
            raise InputError(f"parameters.required names {missing[0]}, which is not in properties. Add it there.")
        visible = {name: part for name, part in properties.items() if name not in self.hidden}
        required = [name for name in inlined.get("required", []) if name in visible and "default" not in visible[name]]
        self.validation_schema: Json = {"type": "object", **inlined, "properties": visible, "required": required}
        self.model_schema: Json = _remove_null_branches(self.validation_schema)
        self.validator = _build_validator(self.validation_schema)


def _inline_references(root: Json) -> Any:
    """Return `root` in draft 2020-12, with each `$ref` replaced by its target."""
    node_counter = itertools.count()

    def inline_node(node: Any, location: str, references: tuple[str, ...], depth: int) -> Any:
        if depth > MAX_DEPTH or next(node_counter) > MAX_NODE_COUNT:
            raise InputError(f"parameters exceeds {MAX_DEPTH} levels or {MAX_NODE_COUNT:,} nodes. Simplify the schema.")
        if isinstance(node, list):
            return [inline_node(item, f"{location}.{index}", references, depth + 1) for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        # Go and YAML write an absent list or type as null.
        node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
        node = {key: value for key, value in node.items() if key not in _IGNORED_KEYWORDS}
        if reference := node.pop("$ref", None):
            if reference in references:  # A recursive type is validated only down to its first recursion.
                return node
            target = _resolve_reference(root, reference, location)
            return inline_node(target | node, location, (*references, reference), depth + 1)
        if isinstance(node.get("type"), str) and node["type"] not in _JSON_TYPES:
            raise InputError(f"{location}.type is {node['type']!r}. Use one of: {', '.join(_JSON_TYPES)}.")
        if node.get("system") and location.rpartition(".")[0] != "parameters.properties":
            raise InputError(f'{location} is "system", which works only for a top-level property. Move it there.')
        _upgrade_draft(node)
        for key in node.keys() & _APPLICATORS:
            node[key] = inline_node(node[key], f"{location}.{key}", references, depth + 1)
        if isinstance(node.get("properties"), dict):
            node["properties"] = {
                name: inline_node(part, f"{location}.properties.{str(name).replace('.', '_')}", references, depth + 1)
                for name, part in node["properties"].items()
            }
        return node

    return inline_node(root, "parameters", (), 0)


def _resolve_reference(root: Json, reference: Any, location: str) -> Json:
    start, *segments = unquote(str(reference)).split("/")
    target: Any = root if start == "#" else None
    for segment in segments:
        children = {str(index): item for index, item in enumerate(target)} if isinstance(target, list) else target
        target = children.get(segment.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
    if not isinstance(target, dict | bool):
        raise InputError(f"{location}.$ref {reference!r} is not in this schema. Inline its target.")
    return target if isinstance(target, dict) else {} if target else {"not": {}}


def _is_hidden(name: str, schema: Json) -> bool:
    has_secret_default = "default" in schema and schema.get("secret", is_credential(name, schema["default"]))
    return bool(schema.get("system") or has_secret_default)


def _upgrade_draft(schema: Json) -> None:
    """Rewrite the keywords of drafts 04 to 07 that mean something else in draft 2020-12."""
    if isinstance(schema.get("items"), list):
        items = schema.pop("items")
        schema |= {"prefixItems": items} if items else {}
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for exclusive, inclusive in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")]:
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)


def _build_validator(schema: Json) -> jsonschema_rs.Draft202012Validator:
    try:
        json.dumps(schema, allow_nan=False)
        return jsonschema_rs.Draft202012Validator(schema, offline=True, mask="the value")
    except jsonschema_rs.ValidationError as error:
        location = ".".join(map(str, ["parameters", *error.instance_path]))
        raise InputError(f"{location} is not valid JSON Schema: {error.message}. Correct it.") from None
    except (TypeError, ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        raise InputError(f"parameters is not valid JSON Schema: {error}. Correct it.") from None


def list_branches(schema: Json) -> list[Json]:
    """Flatten `anyOf`, `oneOf` or a list of types into one schema for each alternative."""
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": name} for name in schema["type"]]
    key = "anyOf" if "anyOf" in schema else "oneOf"
    shared_keywords = {name: value for name, value in schema.items() if name != key}
    subschemas = [part for part in schema.get(key, []) if isinstance(part, dict)]
    return [leaf for part in subschemas for leaf in list_branches(part | shared_keywords)] or [schema]


def _remove_null_branches(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    branches = [branch for branch in list_branches(schema) if branch.get("type") != "null"]
    result = {key: value for key, value in (branches[0] if len(branches) == 1 else schema).items() if value is not None}
    if "items" in result:
        result["items"] = _remove_null_branches(result["items"])
    if "properties" in result:
        result["properties"] = {name: _remove_null_branches(part) for name, part in result["properties"].items()}
    return result


def describe_schema(schema: Json) -> str:
    """Summarize the allowed values, as in `number from 0 up to 100`."""
    if len(branches := list_branches(schema)) > 1:
        return " or ".join(describe_schema(branch) for branch in branches if branch.get("type") != "null")
    if "enum" in schema:
        return "one of " + ", ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    words = [branches[0].get("type", "any value")]
    words += [f"{word} {schema[key]}" for word, key in [("from", "minimum"), ("up to", "maximum")] if key in schema]
    return " ".join(words)
