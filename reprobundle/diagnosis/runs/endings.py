"""Sort the ways in which a run can fail. The patterns match errors of torch, its libraries and Python."""

import enum
import re

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.runs import Ending
from reprobundle.probe.kernels.triton.without_gpu import TritonNeedsGpuError


class Failure(enum.Enum):
    """A failure that says nothing about whether the operators compute correctly."""

    CUT_OFF = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    WRONG_DEVICE = enum.auto()
    MIXED_DTYPES = enum.auto()
    WRITE_REFUSED = enum.auto()
    FILE_NOT_PACKED = enum.auto()
    NO_COMPILER = enum.auto()
    NOT_IMPLEMENTED = enum.auto()
    MISSING_MODULE_OR_FILE = enum.auto()
    NEEDS_GPU = enum.auto()


# The first match counts.
_PATTERNS = {
    Failure.OUT_OF_MEMORY: r"out of memory|OutOfMemory|MemoryError|ALLOC_FAILED|can't allocate memory|SIGKILL",
    Failure.WRONG_DEVICE: (
        r"same device|two devices|expected device|device type for generator|Tensor\.cpu\(\)"
        r"|should be either on cpu|but .* is on (cpu|cuda)|but got .* on (cpu|cuda)"
        # A convolution words a wrong device and a wrong dtype alike.
        r"|\(torch\.cuda\.\w+\) and \w+ type \((?!torch\.cuda)|\((?!torch\.cuda)[\w.]+\) and \w+ type \(torch\.cuda"
    ),
    Failure.MIXED_DTYPES: r"same dtype|same scalar type|expected scalar type|[Ee]xpected .*dtype|should be the same",
    Failure.NO_COMPILER: r"InvalidCxxCompiler|TritonMissing|find C compiler|Python\.h",
    Failure.NOT_IMPLEMENTED: (
        r"NotImplementedError|not implemented|Could not run|No available kernel|No viable backend"
        r"|(not|n't) (currently |yet )?support|only support|[Uu]nsupported"
    ),
    Failure.MISSING_MODULE_OR_FILE: r"ModuleNotFoundError|ImportError|FileNotFoundError|OfflineMode|LocalEntryNotFound",
    Failure.NEEDS_GPU: r"(?i)cuda|\bhip\b|nvidia|\bgpus?\b",
}
_DEVICE_FAULT = re.compile(r"(CUDA|HIP|cuDNN|cuFFT|cusolver) error|_STATUS_|miopenStatus|INTERNAL ASSERT")
_NO_DEVICE = re.compile(r"no (CUDA|ROCm)-capable device|hipErrorNoDevice|driver version is insufficient")
_NO_PERMISSION = re.compile(r"Permission denied|Read-only file system|readonly database|unable to open database")
_NOT_DETERMINISTIC = re.compile(r"(\w+) does not have a deterministic implementation")


def non_numeric_failure(recording: Recording) -> Failure | None:
    ending = recording.run.ending
    if recording.cut_off:
        return Failure.CUT_OFF
    if recording.finished:
        return None
    if ending.refused_write or ending.unpacked_file:
        return Failure.WRITE_REFUSED if ending.refused_write else Failure.FILE_NOT_PACKED
    if ending.error == TritonNeedsGpuError.__name__:
        return Failure.NEEDS_GPU
    possible = list(_PATTERNS)
    if is_internal_assertion(ending):  # torch also uses one to turn down a form that a device lacks
        possible = [Failure.OUT_OF_MEMORY, Failure.NOT_IMPLEMENTED]
    elif _DEVICE_FAULT.search(ending.message):  # such messages end in advice that mentions all sorts of things
        finds_no_gpu = recording.run.experiment.device == "cpu" and _NO_DEVICE.search(ending.message)
        possible = [Failure.NEEDS_GPU if finds_no_gpu else Failure.OUT_OF_MEMORY]
    elif recording.run.experiment.device == "gpu":
        possible.remove(Failure.NEEDS_GPU)
    return next((each for each in possible if re.search(_PATTERNS[each], f"{ending.error}: {ending.message}")), None)


def is_device_fault(ending: Ending) -> bool:
    return ending.kind == "signal" or bool(_DEVICE_FAULT.search(ending.message))


def is_programming_error(ending: Ending) -> bool:
    return ending.error in ("AttributeError", "NameError", "TypeError", "UnboundLocalError")


def is_internal_assertion(ending: Ending) -> bool:
    return "INTERNAL ASSERT" in ending.message


def was_refused_a_write(ending: Ending) -> bool:
    """Python's refused writes are on record. Native code shows them only in its error."""
    return bool(ending.refused_write or _NO_PERMISSION.search(ending.message))


def kernel_refused_by_deterministic_mode(ending: Ending) -> str | None:
    found = _NOT_DETERMINISTIC.search(ending.message)
    return found[1] if found else None


def same_ending(one: Ending, other: Ending) -> bool:
    return (one.kind, one.error, one.place) == (other.kind, other.error, other.place)
