"""Turn a fork of the warm process into the run that a cold start would have given, or find that it cannot be."""

from __future__ import annotations

import contextlib
import importlib.machinery
import inspect
import os
import random
import shutil
import sys
from types import ModuleType
from typing import Any, Callable, Iterator, NoReturn

from ..base import hooks, places
from ..base.access import file_events_off
from ..base.plan import Plan
from ..process import launch
from ..system import signals, this_process
from ..system.files import TEMPORARY_VARIABLES
from ..system.paths import is_within
from .ending import end_quickly
from .imports import GPU_QUESTIONS, USES_DEFAULT_DTYPE, Imports
from .protocol import OTHER_VARIABLES, RETREATED, UNFIT, Request

# Each run has its own value, and what a library has kept of it is exchanged.
_FOLLOWED_VARIABLES = {*TEMPORARY_VARIABLES, "PYTHONPATH"}


class WarmStart:
    """Made in the run's first process."""

    def __init__(self, imports: Imports, request: Request, warm_bytes: int) -> None:
        self.settings = imports.settings
        self._imports = imports
        self._request = request
        self._answer_if_unfit = UNFIT
        self._scratch = os.path.dirname(request.plan_file)
        self._group = os.getpid()  # it leads the run's processes
        self._arguments, sys.argv = sys.argv, [os.path.join(places.PROBE_FOLDER, "__main__.py"), request.plan_file]
        self._order = {name: position for position, name in enumerate(sys.modules)}  # as their imports ended
        self._modules = {id(vars(each)): name for name, each in sys.modules.items() if type(each) is ModuleType}
        self._read_at_import = imports.variables - _FOLLOWED_VARIABLES
        imports.end()
        this_process.count_as_used(warm_bytes)
        self._take_the_runs_folders()
        self._take_the_runs_variables()
        self._variables_at_import = dict(os.environ)

    def _for_the_run(self, text: str) -> str:
        """By single names, since a Path keeps its parts apart."""
        folder = os.path.relpath(self._request.cwd, self._scratch)
        text = text.replace(os.path.basename(self._imports.cwd), folder)
        return text.replace(os.path.basename(self._imports.scratch), os.path.basename(self._scratch))

    def _take_the_runs_folders(self) -> None:
        imports = self._imports
        sys.path[:] = [*self._request.python_path, *map(self._for_the_run, sys.path[1:])]
        sys.path_importer_cache.pop(imports.cwd, None)
        for references in imports.references:
            for text in references.texts:
                references.exchange(text, self._for_the_run(text))
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
        os.environ.update({name: self._for_the_run(value) for name, value in os.environ.items()})
        temporary = imports.first_variables["TMPDIR"]
        if os.listdir(temporary):
            shutil.copytree(temporary, self._for_the_run(temporary), symlinks=True, dirs_exist_ok=True)
        for function in vars(places).values():
            getattr(function, "cache_clear", bool)()

    def _take_the_runs_variables(self) -> None:
        first = self._imports.first_variables
        own = {name: value for name, value in self._request.variables.items() if first.get(name) != value}
        if not self._read_at_import.isdisjoint(own):
            self._give_up(OTHER_VARIABLES)
        os.environ.update(own)

    @contextlib.contextmanager
    def hooks_in_cold_order(self, plan: Plan) -> Iterator[None]:
        """Hooks go in within this. A cold run has each in place before the modules that come after its own."""
        # What does not suit one experiment's changes may still suit the other runs.
        self._answer_if_unfit = UNFIT if plan.changes else RETREATED
        torch = self._order["torch"]
        if not (self._imports.saw_gpu or plan.ranks):  # the stand-ins of a run on the CPU tell a library the same
            questions = (getattr(sys.modules["torch.cuda"], name) for name in GPU_QUESTIONS)
            self._imports.called -= {getattr(inspect.unwrap(each), "__code__", None) for each in questions}
        with self._cold_on_error(), hooks.import_callbacks_held(self._order) as held:
            with self._exchanging(held, after_torch=False):
                yield
                held.call_up_to(torch - 1)
            for last in (torch, len(self._order)):
                with self._exchanging(held, after_torch=True):
                    held.call_up_to(last)
        # An import would have undone this run's change of a switch, or has kept the old one.
        self._require(not (plan.changes and self._imports.sets_a_switch))
        self._require(not (plan.has("float64") and USES_DEFAULT_DTYPE in self._imports.called))

    @contextlib.contextmanager
    def _cold_on_error(self) -> Iterator[None]:
        """Our own failure must not pass for the script's."""
        try:
            yield
        except Exception:
            self._give_up(UNFIT)

    @contextlib.contextmanager
    def _exchanging(self, held: hooks.HeldCallbacks, after_torch: bool) -> Iterator[None]:
        """Give the libraries what is put in within this, if they took its predecessor."""
        names = {*held.names, *(name for name in self._order if name.count(".") < 2 and name.startswith("torch"))}
        modules = [each for each in map(sys.modules.get, names) if isinstance(each, ModuleType)]
        before = [(module, vars(module).copy()) for module in modules]
        held.wrapped.clear()
        yield
        assigned = [
            (module, name, old)
            for module, namespace in before
            for name, old in namespace.items()
            if vars(module).get(name, old) is not old and callable(old)
        ]
        for owner, name, old in (*held.wrapped, *assigned):
            self._require(not (after_torch and self._was_called(old)))
            for references in self._imports.references[after_torch:]:
                references.exchange(old, getattr(owner, name), self._came_before(owner))

    def _came_before(self, owner: Any) -> Callable[[Any], bool]:
        position = self._order.get(owner.__name__, -1) if isinstance(owner, ModuleType) else -1

        def came_before(holder: Any) -> bool:
            if issubclass(type(holder), type):
                return holder in getattr(owner, "__mro__", ())
            return id(holder) in self._modules and self._order[self._modules[id(holder)]] <= position

        return came_before

    def _was_called(self, function: Any) -> bool:
        """Then its wrapper would have seen a call, or given another answer. Imports have their own rules for files."""
        function = inspect.unwrap(function)
        code = getattr(function, "__code__", None)
        if code is None:
            return getattr(function, "__name__", "") in self._imports.called
        return code in self._imports.called and not places.is_standard_file(code.co_filename)

    def begin(self, plan: Plan, move: Callable[[str], str]) -> None:
        """Just before the script's first line. `move` gives the place that this run has for a path."""
        with self._cold_on_error():
            self._check_surroundings(plan, move)
            self._repeat_the_imports_effects(plan)
        if self._imports.late_variables:
            sys.addaudithook(self._on_event)

    def end(self) -> None:
        """Just after the script's last line. It may not return."""
        if self._request.may_end_quickly:
            end_quickly()

    def _check_surroundings(self, plan: Plan, move: Callable[[str], str]) -> None:
        imports = self._imports
        changed = {name for name, _ in set(self._variables_at_import.items()) ^ set(os.environ.items())}
        self._require(self._read_at_import.isdisjoint(changed))
        with file_events_off:
            self._require(not any(self._differs(path, was_file, move) for path, was_file in imports.paths.items()))
            self._require(not any(map(self._has_rival_code, [launch.import_folder(plan), *self._request.python_path])))

    def _repeat_the_imports_effects(self, plan: Plan) -> None:
        imports = self._imports
        for _ in range(imports.random_words):
            random.getrandbits(32)
        for count in imports.entropy_taken:
            sys.modules["numpy.random"].bit_generator.randbits(count)
        self._arguments[:] = [plan.script or "-m", *plan.arguments]
        for stream, text in imports.output.items():
            rest = os.fsencode(self._for_the_run(os.fsdecode(text)))
            while rest:
                rest = rest[os.write(stream, rest) :]

    def _differs(self, path: str, was_file: bool, move: Callable[[str], str]) -> bool:
        if is_within(path, self._imports.scratch):
            there = self._for_the_run(path)
            is_ours = is_within(path, self._imports.first_variables["TMPDIR"]) and os.path.lexists(path)
            return os.path.lexists(there) and not (is_ours or path == self._imports.scratch)
        return move(path) != path and (was_file or os.path.isfile(path))

    def _has_rival_code(self, folder: str) -> bool:
        """Whether an import could have found something in one of the script's folders, which come first."""
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            name = entry.partition(".")[0]
            if entry.endswith((".dist-info", ".egg-info")):
                return True
            spec = name in self._imports.searched and importlib.machinery.PathFinder.find_spec(name, [folder])
            # A folder with no __init__.py gives way to an installed package.
            if spec and (spec.origin or not getattr(sys.modules.get(name), "__file__", None)):
                return True
        return False

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        """A cold run may make the late imports only after the script has changed a variable that they read."""
        if event in ("os.putenv", "os.unsetenv"):
            name, value = os.fsdecode(args[0]), os.fsdecode(args[1]) if args[1:] else None
            if name in self._imports.late_variables - _FOLLOWED_VARIABLES and value != os.environ.get(name):
                self._give_up(RETREATED)

    def _require(self, condition: bool) -> None:
        if not condition:
            self._give_up(self._answer_if_unfit)

    def _give_up(self, answer: str) -> NoReturn:
        with file_events_off:
            open(os.path.join(self._scratch, answer), "w").close()
        os.kill(-self._group, signals.KILL)
        os._exit(1)
