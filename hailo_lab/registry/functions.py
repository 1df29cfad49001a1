"""The `@tool` decorator, which derives a schema from a function's signature and docstring."""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import replace
from types import MethodType
from typing import Annotated, Any, NotRequired, TypedDict, overload

import docstring_parser
from pydantic import PydanticUserError, SecretStr, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from hailo_lab.errors import InputError
from hailo_lab.registry.annotations import evaluate_annotation, get_signature
from hailo_lab.registry.definition import TOOL_OPTION_NAMES, Tool
from hailo_lab.registry.device_parameters import build_device_property
from hailo_lab.registry.masking import find_credentials
from hailo_lab.runtime import files


@overload
def tool(function: Callable[..., Any], /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Create a `Tool` from a function. The result can still be called like the function.

    Args:
        function: Its docstring describes the tool and the arguments. A parameter annotated `Led`, `Servo` or a
            gpiozero class receives that device. Devices, `self` and the bound arguments of a `functools.partial` are
            hidden from the model.
        **options: `name`, `description`, or optional fields of `Tool` such as `examples` and `acts`.
    """
    if unknown := options.keys() - {"name", "description", *TOOL_OPTION_NAMES}:
        raise InputError(
            f"@tool has no option {min(unknown)}. Use one of: name, description, {', '.join(TOOL_OPTION_NAMES)}."
        )
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function):
        raise InputError(f"A tool must be a function or a Tool; got {type(function).__name__}.")
    target, _ = unwrap_partial(function)
    name = options.pop("name", getattr(function, "__name__", getattr(target, "__name__", type(target).__name__)))
    try:
        return (_build_method_tool if _is_unbound_method(function) else _build_function_tool)(function, name, options)
    except (NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0].partition("\n")[0]
        raise InputError(f"Tool {name}: {cause}. Annotate with str, int, float, bool, Literal, list or dict.") from None


def unwrap_partial(function: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return the function inside any `functools.partial`, and its bound arguments by name."""
    if not isinstance(function, functools.partial):
        return function, {}
    target, bound_arguments = unwrap_partial(function.func)
    positional = dict(zip(get_signature(function.func).parameters, function.args, strict=False))
    return target, bound_arguments | positional | function.keywords


def find_global_secrets(function: Callable[..., Any]) -> frozenset[str]:
    """Return the credentials in the global variables that `function` reads, such as `API_KEY`."""
    target = inspect.unwrap(function)
    names = getattr(getattr(target, "__code__", None), "co_names", ())
    global_values = getattr(target, "__globals__", {})
    return find_credentials({name: global_values[name] for name in names if name in global_values})


def _is_unbound_method(function: Callable[..., Any]) -> bool:
    return inspect.isfunction(function) and next(iter(get_signature(function).parameters), "") == "self"


def _build_method_tool(method: Callable[..., Any], name: str, options: dict[str, Any]) -> Tool:
    def bind(instance: object) -> Tool:
        # Cached like a `cached_property`, so that an edit to `greenhouse.water.examples` is kept.
        attributes, key = getattr(instance, "__dict__", {}), f"_tool_{method.__qualname__}"
        if key not in attributes or attributes[key].function.__self__ is not instance:
            attributes[key] = _build_function_tool(MethodType(method, instance), name, dict(options))
        return typing.cast(Tool, attributes[key])

    return replace(_build_function_tool(MethodType(method, object()), name, dict(options)), function=method, bind=bind)


def _build_function_tool(function: Callable[..., Any], name: str, options: dict[str, Any]) -> Tool:
    target, bound_arguments = unwrap_partial(function)
    docstring = docstring_parser.parse(
        inspect.getdoc(function if "__doc__" in getattr(function, "__dict__", ()) else target) or ""
    )
    declared = get_signature(function).parameters
    all_defaults = {key: parameter.default for key, parameter in declared.items()}
    parameters = [
        parameter.replace(annotation=evaluate_annotation(parameter.annotation, target))
        for parameter in declared.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and (parameter.name not in bound_arguments or parameter.kind is parameter.POSITIONAL_ONLY)
        and not isinstance(parameter.default, SecretStr)
    ]
    devices = {
        each.name: device for each in parameters if (device := build_device_property(each.name, each.annotation))
    }
    visible = [each for each in parameters if each.name not in devices]
    adapter: TypeAdapter[Any] = TypeAdapter(
        typing.cast(Any, TypedDict)(name, {each.name: _get_field_type(each) for each in visible})
    )

    schema = adapter.json_schema()
    defaults = {
        each.name: to_jsonable_python(each.default, inf_nan_mode="null", serialize_unknown=True)
        for each in visible
        if isinstance(each.default, str | int | float | list | tuple)
    }
    for key, default in defaults.items():
        schema["properties"][key]["default"] = default
    for entry in docstring.params:
        if entry.description and entry.arg_name in schema["properties"]:
            schema["properties"][entry.arg_name].setdefault("description", " ".join(entry.description.split()))
    schema["properties"] |= devices

    def run(arguments: dict[str, Any]) -> Any:
        # Omit values that equal the JSON default, since converting the function's default to JSON can be lossy.
        explicit_arguments = {
            key: value for key, value in arguments.items() if key not in defaults or value != defaults[key]
        }
        try:
            values = adapter.validate_python(explicit_arguments) | {key: arguments[key] for key in devices}
        except ValidationError as error:
            raise InputError(files.format_validation_error(error)) from None
        positional_values = [
            values.pop(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_ONLY
        ]
        return function(*positional_values, **values)

    description = " ".join((docstring.description or name.replace("_", " ")).split())
    options["secrets"] = find_credentials(all_defaults | bound_arguments) | find_global_secrets(target)
    return Tool(name, options.pop("description", description), schema, run, function=function, **options)


def _get_field_type(parameter: inspect.Parameter) -> Any:
    hint, default = parameter.annotation, parameter.default
    if hint is parameter.empty:
        hint = type(default) if isinstance(default, str | bool) else Any
    if isinstance(default, FieldInfo):
        return Annotated[hint, default]
    return hint if default is parameter.empty else NotRequired[hint]
