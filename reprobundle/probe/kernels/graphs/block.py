"""The body of a `with` statement, as code that can run again."""

from __future__ import annotations

import ast
import linecache
from types import FrameType
from typing import Any, Callable


def body_of_with(frame: FrameType) -> Callable[[], None] | None:
    """That of the statement which `frame` is entering. It reads the names as they are when it runs.

    What it assigns stays private to each run, and such a name starts from the value that it has now.
    """
    file = frame.f_code.co_filename
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file, frame.f_globals))))
        line = frame.f_lineno
        statement = next(
            each for each in nodes if isinstance(each, ast.With) and each.lineno <= line <= each.body[0].lineno
        )
        # The statement's other contexts, such as no_grad, belong to the work.
        others = [item for item in statement.items if not _is_graph(item.context_expr)]
        body = [ast.copy_location(ast.With(others, statement.body), statement)] if others else statement.body
        code = compile(ast.Module(list(body), []), file, "exec")
    except (StopIteration, SyntaxError):  # no source, or a body with `return` or `break`
        return None
    if len(others) != len(statement.items) - 1:
        return None
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    assigned = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    initial = {name: value for name, value in _visible(frame).items() if name in assigned}
    return lambda: exec(code, {**_visible(frame), **initial})


def _is_graph(expression: ast.expr) -> bool:
    function = getattr(expression, "func", None)
    return getattr(function, "attr", None) == "graph" or getattr(function, "id", None) == "graph"


def _visible(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}
