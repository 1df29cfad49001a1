"""Evaluation of function annotations, including names that are imported only under `TYPE_CHECKING`."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`. An annotation in it may still be a string or a forward reference."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def evaluate_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Resolve `annotation` in the namespace of `function`. Raise `NameError` for an undefined name."""
    target = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    global_names = getattr(target, "__globals__", {})
    annotated_object, imported_names = SimpleNamespace(__annotations__={"value": annotation}), dict[str, Any]()
    while True:
        try:
            return typing.get_type_hints(annotated_object, global_names, imported_names, include_extras=True)["value"]
        except NameError as error:
            if not error.name or error.name in imported_names or not (statement := _find_import(error.name, target)):
                raise
            namespace = {key: global_names.get(key) for key in ("__name__", "__package__")}
            try:
                exec(compile(ast.Module([statement], []), "<annotation>", "exec"), namespace)
            except ImportError:  # The name exists only for the type checker, as those of _typeshed do.
                return Any
            imported_names[error.name] = namespace[error.name]


def _find_import(name: str, function: Callable[..., Any]) -> ast.stmt | None:
    """Return the import statement that binds `name` in the file or notebook cell that defines `function`."""
    with suppress(OSError, SyntaxError, TypeError):
        for node in ast.walk(ast.parse("".join(inspect.findsource(function)[0]))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                node.names = [alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) == name]
                if node.names:
                    return node
    return None
