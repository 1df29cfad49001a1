"""The editable prompt and its file format."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hailo_lab.errors import InputError
from hailo_lab.registry import Example, Tool
from hailo_lab.runtime import files, yaml_format

FORMAT_VERSION = 2
DEFAULT_SYSTEM_PROMPT = "You are a helpful assistant on an electronics bench. Answer briefly."


class Prompt(BaseModel):
    """The instructions, examples and thresholds of a Lab. A changed field applies from the next turn.

    Attributes:
        system: The instructions. The tools and the call format are added after them.
        descriptions: Tool name to a description that replaces the tool's own.
        examples: Tool name to examples that are added to the tool's own, and shown first.
        no_tool: Sentences that must call nothing.
        format: `short` calls, the model's trained `json`, or `auto`: short for tools that have examples.
        example_tokens: The token budget for examples in the prompt.
        run_threshold: A call with side effects runs if the reranker scores it at least this.
        confirm_threshold: From this score up to `run_threshold`, the user is asked first. Below it, nothing runs.
        model_only: The language model alone chooses and writes calls, with no reranker and no other aid.
        temperature: The sampling temperature. 0 selects the most probable token.
        max_tokens: The token limit of a text answer.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    system: str = DEFAULT_SYSTEM_PROMPT
    descriptions: dict[str, str] = {}
    examples: dict[str, list[Example]] = {}
    no_tool: list[str] = []
    format: Literal["auto", "short", "json"] = "auto"
    example_tokens: int = Field(default=800, ge=0)
    run_threshold: float = Field(default=0.6, ge=0, le=1)
    confirm_threshold: float = Field(default=0.3, ge=0, le=1)
    model_only: bool = False
    temperature: float = Field(default=0.0, ge=0, le=2)
    max_tokens: int = Field(default=200, ge=8)

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, data: Any) -> Any:
        """Drop `sure` and `floor`: they are embedding similarities, with no equivalent among the reranker's scores."""
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if key not in ("sure", "floor")}
        return data

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            super().__setattr__(name, value)
        except ValidationError as error:
            raise InputError(f"prompt.{files.format_validation_error(error)}") from None

    def add_example(self, tool: str, say: str, arguments: dict[str, Any] | None = None) -> None:
        """Add the example that `say` calls `tool` with `arguments`. Without `arguments`, it affects only routing."""
        self.examples = {**self.examples, tool: [*self.examples.get(tool, []), Example(say=say, arguments=arguments)]}

    def get_description(self, tool: Tool) -> str:
        """Return the description of `tool` that the model sees."""
        return self.descriptions.get(tool.name, tool.description)

    def get_examples(self, tool: Tool) -> list[Example]:
        """Return the prompt's examples for `tool`, followed by the tool's own."""
        added = map(Example.model_validate, self.examples.get(tool.name, []))
        return [*(_coerce_numbers(example, tool) for example in added), *tool.examples]

    def to_yaml(self) -> str:
        """Return the text that `save` writes to a YAML file."""
        return yaml_format.dump_yaml(self._to_dict())

    def _to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **self.model_dump(mode="json", exclude_none=True)}

    def save(self, path: str | Path) -> None:
        """Write the prompt to `path` atomically: as JSON if its suffix is `.json`, and otherwise as YAML."""
        path = Path(path).expanduser()
        is_json = path.suffix.lower() == ".json"
        files.write_text(path, json.dumps(self._to_dict(), indent=2, ensure_ascii=False) if is_json else self.to_yaml())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved prompt from `path`. Omitted fields keep their defaults."""
        data = files.read_data(Path(path).expanduser())
        if not isinstance(data, dict):
            raise InputError(f"{path} is not a prompt. Expected a mapping with keys such as `system:` and `examples:`.")
        data = {str(key).lower(): value for key, value in data.items() if value is not None}
        files.check_version(data.pop("version", FORMAT_VERSION), FORMAT_VERSION, path)
        if isinstance(data.get("format"), str):
            data["format"] = data["format"].lower()
        return files.validate_model(cls, data, path)


def _coerce_numbers(example: Example, tool: Tool) -> Example:
    """Convert string arguments of numeric parameters. A file loads 045 as a string, since it may be a code."""
    arguments = example.arguments or {}
    numeric_names = [
        key for key, schema in tool.schema["properties"].items() if schema.get("type") in ("integer", "number")
    ]
    numbers = {
        key: files.parse_numeric_string(arguments[key]) for key in numeric_names if isinstance(arguments.get(key), str)
    }
    return Example(say=example.say, arguments=arguments | numbers) if numbers else example
