"""Make imports ahead of the runs, and note all that they depend on.

An import may be made ahead only if a fork inherits all that it did, and if no run could have seen it go differently.
One that does anything else ends this process, which is a fork made for the trial.
"""

from __future__ import annotations

import contextlib
import cProfile
import gc
import os
import random
import re
import sys
from types import CodeType
from typing import Any, Callable, Iterator, NoReturn

from ..base import access, places
from ..base.hooks import after_import
from ..base.log import Log
from ..base.plan import Plan
from ..files.programs import PYTHON
from ..process import launch, own_settings
from ..process.survey_handshake import HIDDEN_GPUS
from ..system import this_process
from ..system.paths import holds_no_files, is_within
from ..system.signals import status_of_wait
from .namespaces import Namespaces
from .protocol import SAW_GPU, LateImport
from .references import References

REFUSED = 3  # the exit status of a trial that failed
USES_DEFAULT_DTYPE = "get_default_dtype"
GPU_QUESTIONS = ("is_available", "device_count")
_MOST_RANDOM_WORDS = 1000
_NO_ANSWER = 255
_IMPORTER = "<opening imports>"
_NATIVE_NAME = re.compile(r"<method '(\w+)' of 'torch\.|<built-in method torch\.(?:\w+\.)*(\w+)>")


class Relay(Log):
    """Holds events back until there is a run to tell them to."""

    def __init__(self) -> None:
        self._held: list[tuple[str, dict[str, Any]]] = []
        self._log: Log | None = None

    def emit(self, event: str, **fields: Any) -> None:
        if self._log:
            self._log.emit(event, **fields)
        else:
            self._held.append((event, fields))

    def connect(self, log: Log) -> None:
        self._log = log
        for event, fields in self._held:
            log.emit(event, **fields)


class Imports:
    """`plan.out` lies in a scratch folder that is laid out as a run's is."""

    def __init__(self, plan: Plan) -> None:
        self.scratch, self.cwd = os.path.dirname(plan.out), os.getcwd()
        self.searched = {"sitecustomize", "usercustomize"}  # top-level names, found or not
        self.paths: dict[str, bool] = {}  # outside the libraries, and whether each was a file
        self.called: set[CodeType | str] = set()  # since torch was loaded. Its native functions go by name.
        self.output = {1: b"", 2: b""}
        self.settings = Relay()
        self.variables = own_settings.install(self.settings)
        self.late_variables: set[str] = set()  # all that were read, if an import has gone beyond the script's opening
        self.references = References(os.path.basename(self.scratch)), References(os.path.basename(self.scratch))
        self.first_variables = dict(os.environ)
        self.entropy_taken: list[int] = []  # in bits, by NumPy's generators
        self.random_words = 0  # of 32 bits, taken from Python's generator
        self.saw_gpu = False
        self._gpus: int | None = None
        self._random = random.Random(plan.seed)
        self._entropy_given: list[int] = []
        self._plan = plan
        self._unindexed: list[Any] = []
        self._is_watching = False
        self._watches = contextlib.ExitStack()
        self._numpy_state: Callable[[], object] = tuple
        self._numpy_start: object = ()
        self._prepare()

    def _prepare(self) -> None:
        for stream in self.output:
            file = os.open(os.path.join(self._plan.out, str(stream)), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(file, stream)
            os.close(file)
        launch.print_by_lines()
        launch.fresh_main().__file__ = os.path.join(self.cwd, os.path.basename(self._plan.script or "__main__.py"))
        sys.path.insert(0, self.cwd)  # it is empty, and keeps the place of the script's folders
        sys.argv = _Arguments(self._refuse_if_watching)
        sys.meta_path.insert(0, self)
        access.watch_python(self._on_access)
        sys.addaudithook(self._on_event)
        after_import("numpy.random", self._on_numpy)
        after_import("torch", self._on_torch)
        gc.disable()
        gc.freeze()

    def make(self, statement: str, late: LateImport | None = None) -> None:
        """It returns only if all went well."""
        if not late:
            self._make(statement)
            return
        namespaces, printed, draws = Namespaces(), self.output[1], (self.random_words, len(self.entropy_taken))
        called_before, self.called = self.called, set()
        self._make(statement)
        # The script's earlier lines, and the runs that never come to this import, must find things as they were.
        if self.sets_a_switch or self.output[1] != printed or namespaces.are_patched_from_outside():
            _refuse()
        drew = draws != (self.random_words, len(self.entropy_taken))
        if (drew or USES_DEFAULT_DTYPE in self.called) and not late.is_pristine:
            _refuse()
        self.called |= called_before
        self.late_variables = set(self.variables)

    @property
    def sets_a_switch(self) -> bool:
        return any(isinstance(each, str) and each.startswith("_set_") for each in self.called)

    def _make(self, statement: str) -> None:
        files = {stream: os.path.join(self._plan.out, str(stream)) for stream in self.output}
        for file in files.values():
            os.truncate(file, 0)
        descriptors = open_descriptors()
        random.setstate(self._random.getstate())
        if self in sys.meta_path:  # a library's own finder may have gone before it
            sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)
        with self._watches:
            if "torch" in sys.modules:
                self._watch_torch(sys.modules["torch"])
            self._is_watching = True
            try:
                exec(compile(statement, _IMPORTER, "exec"), {"__name__": "__main__"})
            except BaseException:
                _refuse()
            self._is_watching = False
        sys.stdout.flush()
        sys.stderr.flush()
        for stream, file in files.items():
            with open(file, "rb") as source:
                self.output[stream] += source.read()
        drew = not self._follow_draws() or self._numpy_state() != self._numpy_start or self._keeps_a_generator()
        names_the_script = any(_IMPORTER.encode() in text for text in self.output.values())
        if drew or names_the_script or sys.path[0] != self.cwd or os.getcwd() != self.cwd:
            _refuse()
        if open_descriptors() != descriptors or not this_process.is_alone_after_a_fork():
            _refuse()  # as after a close look at the GPU, which starts its driver

    def _follow_draws(self) -> bool:
        """Libraries draw identifiers, and a run skips as many numbers. False if one has seeded the generator."""
        reached = random.getstate()
        while self._random.getstate() != reached and self.random_words < _MOST_RANDOM_WORDS:
            self._random.getrandbits(32)
            self.random_words += 1
        return self._random.getstate() == reached

    def _keeps_a_generator(self) -> bool:
        """Every run would draw the same from it, whatever its seed. It holds the number that it started from."""

        def is_held() -> bool:
            counts = [sys.getrefcount(number) for number in (*self._entropy_given, *unheld)]
            return max(counts) > counts[-1]

        unheld = [int.from_bytes(os.urandom(16), "little")]
        if is_held():
            gc.collect()
        return is_held()

    def index(self) -> None:
        """Torch's own objects and older ones go apart from the later ones, which a cold run makes after its hooks."""
        later = gc.get_objects()
        if self._unindexed:
            self.references[0].add(self._unindexed)
        self.references[1].add(later)
        self._unindexed = []
        del later
        gc.freeze()

    def end(self) -> None:
        """In a run's process, which makes its further imports as any other does."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        gc.enable()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.searched.add(name.partition(".")[0])

    def _refuse_if_watching(self) -> None:
        if self._is_watching:
            _refuse()

    def _on_torch(self, torch: Any) -> None:
        if self._is_watching:
            from ..kernels.registered.implementations import remember_functions

            remember_functions()  # an audit has to know what the later imports register
            gc.disable()
            self._unindexed = gc.get_objects()
            gc.freeze()
            self._watch_torch(torch)

    def _watch_torch(self, torch: Any) -> None:
        """From here on, a cold run has its instruments, its seed and its changes."""
        from ..ops.dispatch_modes import EagerMode

        called = self.called

        class NoComputing(EagerMode):
            def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                schema = getattr(func, "_schema", None)
                if schema and schema.name == "aten::lift_fresh":  # a constant, from torch.tensor
                    called.add(USES_DEFAULT_DTYPE)
                elif not schema or any("Tensor" in str(each.type) for each in (*schema.arguments, *schema.returns)):
                    _refuse()
                return func(*args, **(kwargs or {}))  # such as torchvision's, which tells its version of CUDA

        self._watches.enter_context(self._leaving_the_driver_alone(torch))
        self._watches.enter_context(NoComputing())
        self._watches.enter_context(self._noting_calls())

    @contextlib.contextmanager
    def _leaving_the_driver_alone(self, torch: Any) -> Iterator[None]:
        """Many libraries ask whether there is a GPU. That starts its driver, which no fork can use, so a fork asks."""
        count_gpus = getattr(torch._C, "_cuda_getDeviceCount", None)

        def count_in_a_fork() -> int:
            if self._gpus is None:
                was_watching, self._is_watching = self._is_watching, False
                self._gpus, self._is_watching = _answer_of_a_fork(count_gpus), was_watching
            return self._gpus

        if count_gpus:
            torch._C._cuda_getDeviceCount = count_in_a_fork
        yield
        questions = [getattr(torch.cuda, name) for name in GPU_QUESTIONS]
        if any(getattr(each, "__code__", None) in self.called and each() for each in questions):
            self.saw_gpu = True
            self.variables.update(HIDDEN_GPUS)
            open(os.path.join(self.scratch, SAW_GPU), "w").close()
        if count_gpus:
            torch._C._cuda_getDeviceCount = count_gpus

    @contextlib.contextmanager
    def _noting_calls(self) -> Iterator[None]:
        profile = cProfile.Profile(subcalls=False)
        profile.enable()
        yield
        profile.disable()
        for entry in profile.getstats():
            if not isinstance(entry.code, str):
                self.called.add(entry.code)
            elif native := _NATIVE_NAME.match(entry.code):
                self.called.add(native[1] or native[2])

    def _on_numpy(self, module: Any) -> None:
        def state() -> object:
            _, key, *rest = module.get_state()
            return key.tobytes(), rest

        def randbits(count: int) -> int:
            self.entropy_taken.append(count)
            self._entropy_given.append(entropy.getrandbits(count))
            return self._entropy_given[-1]

        entropy = random.Random(self._plan.seed)  # what a run gives to a generator that has no seed

        module.bit_generator.randbits = randbits
        self._numpy_state, self._numpy_start = state, state()

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if self._is_watching and (
            event in ("socket.connect", "os.system", "os.fork")
            or (event == "subprocess.Popen" and PYTHON.fullmatch(os.path.basename(os.fsdecode(args[0]))))
        ):
            _refuse()

    def _on_access(self, action: str, given: str) -> None:
        if not self._is_watching:
            return
        path = os.path.abspath(given)
        if action in ("write", "remove"):
            is_ours = any(is_within(path, folder) for folder in self._plan.writable) and not is_within(path, self.cwd)
            if not (is_ours or "/__pycache__" in path or holds_no_files(path) or _is_bytecode_folder(path)):
                _refuse()
        elif path == self.cwd:
            if action == "list" and not _is_searching_for_code():
                _refuse()
        elif "-packages/" not in path:
            self.paths[path] = os.path.isfile(path)
            is_the_users = places.is_user_file(path) and not is_within(path, self.scratch)
            if action == "read" and self.paths[path] and is_the_users:
                _refuse()


class _Arguments(list):  # type: ignore[type-arg]
    """Stands for sys.argv, which each run has its own of."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        super().__init__()
        self._on_read = on_read

    def __getitem__(self, index: Any) -> Any:
        self._on_read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        self._on_read()
        return super().__iter__()

    def __len__(self) -> int:
        self._on_read()
        return super().__len__()

    def __contains__(self, item: object) -> bool:
        self._on_read()
        return super().__contains__(item)


def open_descriptors() -> set[int]:
    listed = map(int, os.listdir("/proc/self/fd"))  # one of these is the listing's own
    return {number for number in listed if os.path.lexists(f"/proc/self/fd/{number}")}


def _answer_of_a_fork(question: Any) -> int:
    """A small number. If the fork fails, the import is left to the runs."""
    answer = _NO_ANSWER
    if sys.platform == "linux":
        child = os.fork()
        if not child:
            try:
                os._exit(min(question(), _NO_ANSWER))
            finally:
                os._exit(_NO_ANSWER)
        answer = status_of_wait(os.waitpid(child, 0)[1])
    return answer if 0 <= answer < _NO_ANSWER else _refuse()


def _is_bytecode_folder(path: str) -> bool:
    return bool(sys.pycache_prefix and is_within(path, sys.pycache_prefix))


def _is_searching_for_code() -> bool:
    """A run checks for itself that its folders hold nothing which these searches would have found."""
    asker = next(frame for frame in places.frames() if places.package_of(frame) not in ("os", "pathlib"))
    return places.package_of(asker).startswith(("importlib", "_frozen_importlib", "pkg_resources"))


def _refuse() -> NoReturn:
    os._exit(REFUSED)
