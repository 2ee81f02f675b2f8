"""Run a script or module as `python` would."""

from __future__ import annotations

import builtins
import importlib.machinery
import io
import os
import runpy
import sys
from types import ModuleType, TracebackType

from ..base.log import Log
from ..base.places import PROBE_FOLDER
from ..base.plan import Plan
from ..notebook.document import is_notebook
from .endings import described

_replaced_main: list[ModuleType] = []  # dropping the probe's own __main__ would clear its globals


def import_folder(plan: Plan) -> str:
    return os.path.dirname(os.path.realpath(plan.script)) if plan.script else os.getcwd()


def print_by_lines() -> None:
    """A pipe would hold output back, and a crash would lose it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def fresh_main() -> ModuleType:
    """The script's module. A warm process makes it early, since libraries keep it as they are imported."""
    if not _replaced_main:
        _replaced_main.append(sys.modules["__main__"])
        sys.modules["__main__"] = ModuleType("__main__")
        vars(sys.modules["__main__"])["__builtins__"] = builtins
    return sys.modules["__main__"]


def run_as_main(plan: Plan, log: Log) -> None:
    main = fresh_main()
    sys.argv[:] = [plan.script or "-m", *plan.arguments]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, import_folder(plan))
    try:
        if plan.script and is_notebook(plan.script):
            from ..notebook import running

            running.run(os.path.abspath(plan.script), main, plan, log)
        elif plan.script:
            _run_script(os.path.abspath(plan.script), main)
        else:
            runpy._run_module_as_main(plan.module)  # type: ignore[attr-defined]  # what `python -m` calls
    except SystemExit:
        raise
    except BaseException as error:
        _report(error, log, plan.quiet_until)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _run_script(path: str, main: ModuleType) -> None:
    vars(main).update(__file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
    with io.open_code(path) as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, vars(main))


def _report(error: BaseException, log: Log, quiet_until: int) -> None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(PROBE_FOLDER):
            entries.append(entry)
        entry = entry.tb_next
    cleaned = None
    for entry in reversed(entries):
        cleaned = TracebackType(cleaned, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)

    raised = described(error)
    log.emit("raised", **raised)
    if not raised["place"] or raised["place"]["line"] > quiet_until:
        sys.excepthook(type(error), error.with_traceback(cleaned), cleaned)
