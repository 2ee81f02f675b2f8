"""The imports of libraries that a script makes before it does anything else.

Nothing that the script does can have a bearing on these, so they go the same way in every run.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from reprobundle.probe.base.plan import Plan
from reprobundle.probe.process.commands import words_to_run

# What these do stays within the script's own module.
_INERT = (
    *(ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass, ast.ClassDef, ast.arguments, ast.arg),
    *(ast.Constant, ast.Name, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp),
    *(ast.expr_context, ast.operator, ast.unaryop),
)


class _OpeningEnds(Exception):
    pass


def opening_imports(plan: Plan, cwd: Path, python_path: Sequence[Path]) -> tuple[str, ...]:
    """Statements, in their order. It follows imports of the user's own modules. Empty if none loads a library."""
    if plan.program or (plan.script and words_to_run(str(cwd / plan.script))):
        return ()
    script = (cwd / plan.script).resolve() if plan.script else None
    reader = _Reader([script.parent if script else cwd, *python_path])
    try:
        if script:
            reader.read(script, "")
        elif plan.module and reader.enter(plan.module):
            reader.enter(f"{plan.module}.__main__")
    except (_OpeningEnds, OSError, RecursionError, SyntaxError, ValueError):
        pass
    return tuple(reader.statements) if reader.has_a_library else ()


class _Reader:
    def __init__(self, folders: list[Path]) -> None:
        self.statements: list[str] = []
        self.has_a_library = False
        self._folders = folders
        self._read: set[Path] = set()

    def read(self, file: Path, package: str) -> None:
        if file not in self._read:
            self._read.add(file)
            for statement in ast.parse(file.read_bytes()).body:
                self._follow(statement, package)

    def enter(self, module: str) -> bool:
        """Whether it is the user's own. If so, it is read, after its packages."""
        parts = module.split(".")
        folder = next((each for each in self._folders if _holds(each, parts)), None)
        if folder is None:
            return False
        for length in range(1, len(parts) + 1):
            place = folder.joinpath(*parts[:length])
            if (place / "__init__.py").is_file():
                self.read(place / "__init__.py", ".".join(parts[:length]))
            elif place.with_suffix(".py").is_file():
                self.read(place.with_suffix(".py"), ".".join(parts[: length - 1]))
        return True

    def _follow(self, statement: ast.stmt, package: str) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                if not self.enter(alias.name):
                    self._add(alias.name, f"import {alias.name}")
        elif isinstance(statement, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) + 1 - statement.level] if statement.level else []
            module = ".".join(filter(None, [*above, statement.module]))
            owned = [self.enter(f"{module}.{alias.name}") for alias in statement.names if module]
            if statement.level and not any(owned):
                raise _OpeningEnds
            if not any(owned) and module != "__future__":
                self._add(module, ast.unparse(statement))
        elif not all(map(_is_inert, _evaluated(statement))):
            raise _OpeningEnds

    def _add(self, module: str, statement: str) -> None:
        if statement not in self.statements:
            self.statements.append(statement)
            self.has_a_library |= module.partition(".")[0] not in sys.stdlib_module_names


def _holds(folder: Path, parts: list[str]) -> bool:
    """A folder with no __init__.py counts only if the module is in it, since it gives way to an installed package."""
    places = (folder.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))
    return any((place / "__init__.py").is_file() or place.with_suffix(".py").is_file() for place in places)


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """All that runs with a statement, which the body of a function does not."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        children: list[ast.AST] = [node.args]
    else:
        children = list(ast.iter_child_nodes(node))
    yield node
    for child in children:
        yield from _evaluated(child)


def _is_inert(node: ast.AST) -> bool:
    if getattr(node, "decorator_list", None):
        return False
    if isinstance(node, ast.Attribute | ast.Subscript):
        return isinstance(node.ctx, ast.Load)
    return isinstance(node, (*_INERT, ast.FunctionDef, ast.AsyncFunctionDef))
