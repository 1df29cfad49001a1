"""The `Tool` and `Example` types."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

from hailo_lab.errors import InputError
from hailo_lab.registry.approval import find_approval_key
from hailo_lab.registry.arguments import validate_arguments
from hailo_lab.registry.masking import find_secrets
from hailo_lab.registry.schema import CompiledSchema, Json
from hailo_lab.runtime import files

TOOL_OPTION_NAMES = ("examples", "acts", "query", "answer", "remote", "simulated", "approval", "credit", "timeout")
"""The fields of a `Tool` that a module, `@tool` or a tools file may set."""
SETTINGS_DEVICE = "settings"
"""The `"device"` value of a property that receives the settings instead of a bench device."""


class Example(BaseModel):
    """A request, `say`, that calls a tool with `arguments`. Without `arguments`, only the reranker uses it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    say: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    arguments: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_text_or_pair(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"say": value[0], "arguments": value[1]}
        return {"say": value} if isinstance(value, str) else value


@dataclass(eq=False, repr=False)
class Tool:
    """A function that the model can call. An edit to a field takes effect on the next turn.

    Attributes:
        name: The name that a call uses.
        description: What the tool does. The reranker and the model read it.
        parameters: The JSON Schema of the arguments. A property with `"system": true` is hidden from every caller.
        run: Takes the arguments as one dict. Returns a value, or `{"ok": ..., "result" or "error": ...}`.
        examples: Sentences, or `(sentence, arguments)` pairs.
        acts: True if the tool has side effects, False if it is read-only, None if unknown.
        query: Arguments that make a call read-only. The call supplies any other required argument.
        answer: A `str.format` template for the reply. Its fields are `result` and the arguments.
        remote: Whether the tool uses the network. An eval records such a call and does not run it.
        simulated: Whether the tool affects only the devices that it receives. An eval runs it on a simulated bench.
        approval: Whether a person must approve each call.
        credit: A mapping from label to URL, shown beside every answer that uses the tool.
        timeout: The time limit of a call in seconds. It overrides the `tool_timeout` setting.
        secrets: Strings to mask in results and errors, in addition to the hidden values.
        function: The function that `@tool` wrapped. Calling the tool calls this function.
        bind: Set only for an unbound method. Takes an instance and returns the tool of that instance.
    """

    name: str
    description: str
    parameters: Json
    run: Callable[[dict[str, Any]], Any]
    examples: Sequence[Any] = ()
    _: KW_ONLY
    acts: bool | None = None
    query: dict[str, Any] | None = None
    answer: str | None = None
    remote: bool = False
    simulated: bool = False
    approval: bool = False
    credit: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None
    secrets: frozenset[str] = frozenset()
    function: Callable[..., Any] | None = None
    bind: Callable[[object], "Tool"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]{1,128}", self.name):
            raise InputError(f"Invalid tool name {self.name!r}: expected 1 to 128 letters, digits, '_', '-' or '.'.")
        field_types: dict[str, Any] = {"description": str, "run": Callable, "query": dict | None, "answer": str | None}
        field_types |= {"acts": bool | None, "approval": bool, "simulated": bool}
        field_types |= {"credit": dict, "timeout": int | float | None}
        for key, field_type in field_types.items():
            if not isinstance(value := getattr(self, key), field_type):
                expected = getattr(field_type, "__name__", field_type)
                raise InputError(f"Tool {self.name}: {key} must be of type {expected}; got {type(value).__name__}.")
        self._compile_schema()
        if self.query is not None:
            self.query, _ = validate_arguments(
                f"Tool {self.name}: query", self.compiled_schema, self.query, is_partial=True
            )

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "examples":
            items = value if isinstance(value, list | tuple) else [value] if value else []
            value = tuple(files.validate_model(Example, item, f"Tool {self.name}: examples") for item in items)
        elif key != "approval" and find_approval_key({key: value}):
            raise InputError(f"Tool {self.name} has no attribute {key}. Set approval instead.")
        super().__setattr__(key, value)

    def _compile_schema(self) -> None:
        try:
            self._compiled_schema = CompiledSchema(self.parameters)
        except InputError as error:
            raise InputError(f"Tool {self.name}: {error}") from None

    @property
    def compiled_schema(self) -> CompiledSchema:
        """The compiled form of `parameters`. It is recompiled after an edit."""
        if self._compiled_schema.source != self.parameters:
            self._compile_schema()
        return self._compiled_schema

    @property
    def schema(self) -> Json:
        """The JSON Schema that the model sees. It is cached, so do not modify it."""
        return self.compiled_schema.model_schema

    @property
    def device_names(self) -> tuple[str, ...]:
        """The names of the bench devices that the tool receives."""
        names = (part.get("device") for part in self.compiled_schema.hidden.values())
        return tuple(name for name in names if name and name != SETTINGS_DEVICE)

    def list_secrets(self) -> frozenset[str]:
        """Return the strings to mask in this tool's results: `secrets` and the secret hidden values."""
        return self.secrets.union(
            *(
                find_secrets("secret" if part.get("secret") or not part.get("system") else name, part.get("default"))
                for name, part in self.compiled_schema.hidden.items()
                if part.get("secret") is not False
            )
        )

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """Bind a `@tool` method to `instance`, so that `greenhouse.water` is a tool of that instance."""
        return self if instance is None or self.bind is None else self.bind(instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self.function or self.run)(*args, **kwargs)

    def __repr__(self) -> str:
        # A notebook saves reprs, so hidden properties are omitted.
        return f"{self.name}({', '.join(self.schema['properties'])})"
