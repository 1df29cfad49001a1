"""Interruption of an abandoned call at points where no cleanup is skipped.

An exception at an arbitrary line of `pump.on(); sleep(5); pump.off()` would leave the pump on. Straight-line code
therefore always runs to completion, and a loop is interrupted only between iterations.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType

from hailo_lab.runtime.call_scope import current_scope

_Position = tuple[int, int]
_Loop = ast.For | ast.AsyncFor | ast.While


class CallInterrupted(BaseException):
    """Raised in the thread of an abandoned call. `except Exception` in a retry loop does not catch it."""


@dataclass(frozen=True)
class RemainingWork:
    """The code that a call has not executed yet.

    Attributes:
        has_finally: The call is inside a `try` statement that has a `finally` clause.
        is_in_finally: The call is executing that clause.
        has_statements: An exception would skip a later statement other than `return`.
    """

    has_finally: bool = False
    is_in_finally: bool = False
    has_statements: bool = False

    @property
    def is_interruptible(self) -> bool:
        """Whether an exception would leave the call's cleanup intact."""
        return not self.is_in_finally and (self.has_finally or not self.has_statements)


def list_tool_frames(frame: FrameType | None, coroutine_frames: Sequence[FrameType] = ()) -> list[FrameType]:
    """Return the frames of the tool's own code, outermost first: the stack of `frame`, then `coroutine_frames`."""
    stack: list[FrameType] = []
    while frame:
        stack.insert(0, frame)
        frame = frame.f_back
    packages = {each: str(each.f_globals.get("__name__")).partition(".")[0] for each in [*stack, *coroutine_frames]}
    frames = [each for each, package in packages.items() if package not in {*sys.stdlib_module_names, "hailo_lab"}]
    return [
        each for each in frames if packages[each] == packages[frames[0]] or "-packages" not in each.f_code.co_filename
    ]


def find_remaining_work(frames: Sequence[FrameType], loop: _Loop | None = None) -> RemainingWork:
    """Analyze the code after the current instruction of `frames`, or after `loop` in the innermost frame."""
    has_finally = is_in_finally = has_statements = False
    for frame in frames:
        function = _parse_function(frame.f_code)
        if function is None:  # Without source, assume that cleanup follows.
            has_statements = True
            continue
        position = _get_position(frame)
        for node in ast.walk(function):
            if isinstance(node, ast.Try | ast.TryStar) and node.finalbody and _contains(node, position):
                has_finally = True
                is_in_finally |= position[0] >= node.finalbody[0].lineno
        start = _get_end(loop) if loop and frame is frames[-1] else position
        has_statements |= any((node.lineno, node.col_offset) > start for node in _walk_statements(function))
    return RemainingWork(has_finally, is_in_finally, has_statements)


def interrupt_loops(frames: Sequence[FrameType]) -> set[tuple[CodeType, int]]:
    """Monitor the running loops and `while True` loops of `frames`. Return the code object and line of each."""
    headers = {
        (frame.f_code, line)
        for frame in frames
        for line, loop in _find_loops(frame.f_code).items()
        if _contains(loop, _get_position(frame)) or isinstance(getattr(loop, "test", None), ast.Constant)
    }
    if headers and (tool_id := _claim_monitoring_id()) is not None:
        for code, _ in headers:
            sys.monitoring.set_local_events(tool_id, code, sys.monitoring.events.LINE | sys.monitoring.events.JUMP)
    return headers


@functools.cache
def _claim_monitoring_id() -> int | None:
    monitoring = sys.monitoring
    tool_id = next((number for number in (4, 3) if monitoring.get_tool(number) is None), None)
    if tool_id is not None:
        monitoring.use_tool_id(tool_id, "hailo_lab")
        monitoring.register_callback(tool_id, monitoring.events.LINE, _handle_line)
        monitoring.register_callback(tool_id, monitoring.events.JUMP, _handle_jump)
    return tool_id


def _handle_line(code: CodeType, line: int) -> object:
    if not (loop := _find_loops(code).get(line)):
        return sys.monitoring.DISABLE
    _interrupt_if_safe(sys._getframe(1), loop)
    return None


def _handle_jump(code: CodeType, source: int, destination: int) -> object:
    """Interrupt a single-line loop, which emits no LINE event between iterations."""
    frame = sys._getframe(1)
    loop = _find_loops(code).get(frame.f_lineno)
    if not loop or loop.lineno != loop.end_lineno or destination > source:
        return sys.monitoring.DISABLE
    _interrupt_if_safe(frame, loop)
    return None


def _interrupt_if_safe(frame: FrameType, loop: _Loop) -> None:
    scope = current_scope.get()
    if scope and (header := (frame.f_code, loop.lineno)) in scope.loop_headers:
        if find_remaining_work(list_tool_frames(frame), loop).is_interruptible:
            raise CallInterrupted
        scope.loop_headers.discard(header)


@functools.lru_cache(maxsize=256)
def _parse_function(code: CodeType) -> ast.AST | None:
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            if first_line == code.co_firstlineno:
                return node
    return None


@functools.lru_cache(maxsize=256)
def _find_loops(code: CodeType) -> dict[int, _Loop]:
    function = _parse_function(code)
    return {node.lineno: node for node in ast.walk(function) if isinstance(node, _Loop)} if function else {}


def _walk_statements(parent: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements that can have a side effect, excluding those in `except` clauses."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Delete):
            yield node
        elif not isinstance(node, ast.ExceptHandler):
            yield from _walk_statements(node)


def _get_position(frame: FrameType) -> _Position:
    line, _, column, _ = list(frame.f_code.co_positions())[max(frame.f_lasti, 0) // 2]
    return line or frame.f_lineno or 0, column or 0


def _get_end(node: ast.stmt) -> _Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _contains(node: ast.stmt, position: _Position) -> bool:
    return node.lineno <= position[0] <= _get_end(node)[0]
