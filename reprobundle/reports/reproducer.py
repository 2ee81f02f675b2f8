"""Write a reproducer as a script, or as a pytest test."""

import re
import textwrap

import msgspec

from reprobundle.bundle.model.reproducer import Expectation, Reproducer
from reprobundle.environment.variables import of_torch
from reprobundle.errors import EXIT_UNKNOWN
from reprobundle.probe.minimize import statements

_FAILURES = {"wrong": "is wrong", "raises": "raises an error", "dies": "ends the process", "hangs": "never returns"}
_SECONDS_TO_HANG = 60
_NO_GPU = "this call needs a GPU"


def script_for(reproducer: Reproducer) -> str:
    """It exits 1 where the bug is present, 0 where it is not, and 125 if it cannot tell."""
    separate = reproducer.failure in ("dies", "hangs")
    lines = [
        *_preamble(reproducer, "This script exits 1 where that bug is present, and 0 where it is not.", ["sys"], []),
        f"sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit({EXIT_UNKNOWN}))  # not this bug",
        *([f'assert torch.cuda.is_available(), "{_NO_GPU}"'] if reproducer.gpu_only else []),
        _device(reproducer),
    ]
    report = 'print("torch", torch.__version__, "on", device)'
    if separate:
        ending = [report, *_in_a_child(), 'print("expected: exit code 0")', 'print("actual:", outcome)']
        ending.append(f"sys.exit(0 if child.exitcode == 0 else {EXIT_UNKNOWN} if child.exitcode == 1 else 1)")
        lines += ["", "", *_as_function(reproducer), "", "", 'if __name__ == "__main__":', *_indented(ending)]
    elif reproducer.expectation is None:
        set_up, calls = _set_up(reproducer), _calls(reproducer)
        lines += [report, 'print("expected: no error")', "", *set_up, "try:", *_indented(calls)]
        lines += ["except RuntimeError as error:", '    print("actual:", error)', "    sys.exit(1)"]
        lines.append('print("actual: no error")')
    else:
        right = _is_right(reproducer.expectation)
        shown = ['print("expected:", expected)', 'print("actual:  ", actual)']
        lines += [report, "torch.set_printoptions(precision=8)", "", *_compared(reproducer, right), "", *shown]
        lines.append(f"sys.exit(0 if {right} else 1)")
    return "\n".join(lines) + "\n"


def pytest_for(reproducer: Reproducer) -> str:
    separate = reproducer.failure in ("dies", "hangs")
    skips = ["pytest"] if reproducer.device == "gpu" else []
    lines = _preamble(reproducer, "This test fails where that bug is present.", [], skips)
    lines.append('device = "cuda"' if reproducer.device == "gpu" else 'device = "cpu"')
    if separate:
        lines += ["", "", *_as_function(reproducer)]
        body = [*_in_a_child(), "assert child.exitcode == 0, outcome"]
    elif reproducer.expectation is None:
        body = [*_set_up(reproducer), *_calls(reproducer)]
    else:
        tolerance = f"rtol=0, atol={reproducer.expectation.tolerance!r}, equal_nan=True"
        body = _compared(reproducer, _is_right(reproducer.expectation))
        wide = (
            ".float()" if reproducer.expectation.expected.dtype.startswith("float8") else ""
        )  # torch takes no tolerance
        body.append(f"torch.testing.assert_close(actual{wide}, expected{wide}, {tolerance})")
    lines += ["", ""]
    if skips:
        lines.append(f'@pytest.mark.skipif(not torch.cuda.is_available(), reason="{_NO_GPU}")')
    name = re.sub(r"\W", "", reproducer.operator.split(".")[1], flags=re.ASCII).strip("_")
    return "\n".join([*lines, f"def test_{name}():", *_indented(body)]) + "\n"


def _preamble(reproducer: Reproducer, contract: str, standard: list[str], others: list[str]) -> list[str]:
    variables = of_torch(reproducer.variables)
    code = "\n".join([*_set_up(reproducer), *_calls(reproducer)])
    wanted = {"multiprocessing": reproducer.failure in ("dies", "hangs"), "os": variables, "zlib": "zlib." in code}
    chip = "the CPU" if reproducer.device == "cpu" else reproducer.architecture
    return [
        f"# {reproducer.operator} {_FAILURES[reproducer.failure]} on {chip} with torch {reproducer.torch}.",
        f"# {contract}",
        *([f"# The library's own command for the call: {reproducer.library_line}"] if reproducer.library_line else []),
        *(f"import {name}" for name in sorted([*standard, *(name for name, used in wanted.items() if used)])),
        "",
        *(f"os.environ.setdefault({name!r}, {value!r})" for name, value in variables.items()),
        *(f"import {name}" for name in (*others, "torch", *["torch.nn.attention"] * bool(reproducer.attention))),
        "",
    ]


def _device(reproducer: Reproducer) -> str:
    if reproducer.device == "cpu":
        return 'device = "cpu"'
    return 'device = "cuda"' if reproducer.gpu_only else 'device = "cuda" if torch.cuda.is_available() else "cpu"'


def _set_up(reproducer: Reproducer) -> list[str]:
    data = msgspec.to_builtins(reproducer)
    return [*statements.settings(data), *statements.set_up(data)]


def _calls(reproducer: Reproducer) -> list[str]:
    data = msgspec.to_builtins(reproducer)
    waits = reproducer.device == "gpu" and reproducer.expectation is None
    wait = ['if device == "cuda":', "    torch.cuda.synchronize()"] if waits else []
    return [*statements.forward(data), *statements.backward(data), *wait]


def _compared(reproducer: Reproducer, is_right: str) -> list[str]:
    """Statements that leave `expected` and `actual`."""
    assert reproducer.expectation is not None
    expectation = msgspec.to_builtins(reproducer.expectation)
    picked = f".flatten()[{reproducer.expectation.places}]" if reproducer.expectation.places else ""
    expected = f"expected = {statements.tensor(expectation['expected'])}"
    run = [*_set_up(reproducer), *_calls(reproducer), f"actual = {statements.observed(expectation)}.cpu(){picked}"]
    if reproducer.repeats == 1:
        return [*run, expected]
    loop = f"for attempt in range({reproducer.repeats}):  # the fault comes and goes"
    return [expected, loop, *_indented([*run, f"if not {is_right}:", "    break"])]


def _is_right(expectation: Expectation) -> str:
    dtype = expectation.expected.dtype
    if "float" not in dtype and "complex" not in dtype and expectation.tolerance < 1:
        return "torch.equal(actual, expected)"
    wide = "" if dtype in ("float32", "float64", "complex64", "complex128") else ".double()"
    wide = ".to(torch.complex64)" if dtype == "complex32" else wide
    return f"torch.allclose(actual{wide}, expected{wide}, rtol=0, atol={expectation.tolerance!r}, equal_nan=True)"


def _as_function(reproducer: Reproducer) -> list[str]:
    return ["def make_the_call():", *_indented([*_set_up(reproducer), *_calls(reproducer)])]


def _in_a_child() -> list[str]:
    return [
        'child = multiprocessing.get_context("spawn").Process(target=make_the_call, daemon=True)',
        "child.start()",
        f"child.join({_SECONDS_TO_HANG})",
        f'outcome = "no end in {_SECONDS_TO_HANG} s" if child.is_alive() else f"exit code {{child.exitcode}}"',
        "child.kill()",
        "child.join(5)",
    ]


def _indented(lines: list[str]) -> list[str]:
    return textwrap.indent("\n".join(lines), "    ").split("\n")
