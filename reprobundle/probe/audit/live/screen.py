"""Check every element of a call on the device that ran it. The screen can clear a call, and never accuses one."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any, Callable, ContextManager, Hashable, Iterable, Iterator

import torch
from torch import Tensor

from ...ops.calls import CPU, Outputs, device_of
from ...ops.operators import Operator
from ...ops.tensors import is_inexact, map_tensors
from ...ops.threads import one_thread_if_small
from ..call import Call, Judgement
from ..judging.bounds import TF32_EPS
from ..judging.judge import is_open_on_device, judge_on_device
from ..judging.randomness import judge_draws
from ..labels import TF32, Loss
from .on_device import reference_on_device, thinned
from .pieces import pieces_of
from .quick_test import Comparison, Errors, Tolerance, error_of, quick_test, share_needed, times_bound
from .schedule import signature
from .snapshot import with_relaxation
from .worker import Worker

# The judge can raise a signature's share, but no further than this, or than 16 eps of a narrower type.
_MOST_SHARE = 1e-3
_MOST_NARROW_ULPS = 16
_MOST_REMEMBERED = 20_000
_NOT_LEARNED = Tolerance({})
_NOTHING_TO_DO = contextlib.nullcontext()
_is_autocast_on = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


class Screen:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._learned: dict[Hashable, Tolerance] = {}

    def tolerance(self, key: Hashable) -> Tolerance:
        return self._learned.get(key, _NOT_LEARNED)

    def check(
        self, call: Call, key: Hashable, marginal_passes: bool = False, relaxed: bool | None = None
    ) -> Judgement | None:
        """None leaves the call to the CPU's judge. A marginal excess that passes has a `times_bound` over 1.

        `relaxed` is for a call that was made earlier, perhaps under other switches.
        """
        try:
            threads = one_thread_if_small(call.elements) if call.architecture == "cpu" else _NOTHING_TO_DO
            with undisturbed(call.operator), threads:
                if call.operator.is_random(call.arguments):
                    judgement = judge_draws(thinned(call))
                    return None if judgement.kind == "wrong" else judgement
                tested = self._test(_keyed_pieces(call, key))
                cleared = [judgement for judgement, _ in tested]
                for n, piece in enumerate(() if all(cleared) else _keyed_pieces(call, key)):
                    if not cleared[n] and tested[n][1] is not self.tolerance(piece[1]):  # learned from another piece
                        cleared[n] = self._test([piece])[0][0]
                    cleared[n] = cleared[n] or self._hold_to_bounds(*piece, marginal_passes, relaxed)
                    if not cleared[n]:
                        return None
        except Exception:  # no wider kernel on this device, or no memory for it
            return None
        passed = [judgement for judgement in cleared if judgement]
        return max(passed, key=lambda each: (each.times_bound > 1, each.kind != "ok", each.times_bound), default=None)

    def _test(self, pieces: Iterable[tuple[Call, Hashable]]) -> list[tuple[Judgement | None, Tolerance]]:
        """The quick test. All the work is queued before the first figure is waited for."""
        queued = [(self._queue(call, key), self.tolerance(key)) for call, key in pieces]
        ratios = iter(times_bound([each for errors, _ in queued for each in errors.values()]))
        tested: list[tuple[Judgement | None, Tolerance]] = []
        for errors, learned in queued:
            worst = max((next(ratios)[0] for _ in errors), default=None)
            if worst is not None and worst <= 1:
                passed = Judgement("ok", low_precision=learned.low_precision, times_bound=worst, compared=(*errors,))
                tested.append((passed, learned))
            else:
                tested.append((None, learned))
        return tested

    def _queue(self, call: Call, key: Hashable) -> dict[str, Errors]:
        return {name: error_of(each) for name, each in self._comparisons(call, key).items()}

    def _comparisons(self, call: Call, key: Hashable) -> dict[str, Comparison]:
        (reference, scale), learned, outputs = reference_on_device(call), self.tolerance(key), call.outputs
        tests = {name: quick_test(call.operator, name, outputs[name].dtype, learned) for name in reference}
        return {name: Comparison(test, reference[name], outputs[name], scale) for name, test in tests.items()}

    def _hold_to_bounds(
        self, call: Call, key: Hashable, marginal_passes: bool, relaxed: bool | None
    ) -> Judgement | None:
        if (device := device_of(call.arguments)) != CPU:
            torch.cuda.current_stream(device).synchronize()  # the worker has a stream of its own
        arguments, outputs = map_tensors(Tensor.detach, (call.arguments, call.outputs))  # autograd is on there
        detached = with_relaxation(replace(call, arguments=arguments, outputs=outputs), relaxed)
        what = self.tolerance(key).left_open
        if what and self._worker.do(lambda: _is_open(detached, what)):
            return Judgement("unspecified", what)
        judgement = self._judge(detached, marginal_passes)
        if judgement is None or not (self.tolerance(key).non_finite or _all_finite(call.outputs, judgement.compared)):
            return None
        if judgement.times_bound <= 1:
            self._learn_piece(call, key, judgement.low_precision)
        return judgement

    def _judge(self, call: Call, marginal_passes: bool) -> Judgement | None:
        return self._worker.do(
            lambda: judge_on_device(call, reference_on_device(call, torch.float64)[0], marginal_passes)
        )

    def learn(self, call: Call, key: Hashable, judgement: Judgement) -> None:
        """The judge found nothing wrong with this call, so errors twice as large are no cause for alarm."""
        with contextlib.suppress(Exception), undisturbed(call.operator):
            for each in _keyed_pieces(call, key):
                self._learn_piece(*each, judgement.low_precision)

    def leave_open(self, call: Call, key: Hashable, what: str) -> None:
        """The judge found only a difference that PyTorch allows, so the screen may look for the same."""
        with contextlib.suppress(Exception):
            for _, piece_key in _keyed_pieces(call, key):
                self._learned[piece_key] = replace(self.tolerance(piece_key), left_open=what)

    def _learn_piece(self, call: Call, key: Hashable, low_precision: Loss | None) -> None:
        learned = self.tolerance(key)
        narrow = TF32_EPS if low_precision == TF32 else torch.finfo(call.narrowest).eps
        most, shares = max(_MOST_SHARE, _MOST_NARROW_ULPS * narrow), dict(learned.shares)
        comparisons = self._comparisons(call, key)
        for name, each in comparisons.items():
            shares[name] = max(min(2 * share_needed(each), most), each.test.share)
        if len(self._learned) >= _MOST_REMEMBERED:
            self._learned.clear()
        non_finite = learned.non_finite or not _all_finite(call.outputs, tuple(comparisons))
        self._learned[key] = Tolerance(shares, low_precision or learned.low_precision, non_finite, learned.left_open)


def _keyed_pieces(call: Call, key: Hashable) -> Iterable[tuple[Call, Hashable]]:
    pieces = pieces_of(call)
    return [(call, key)] if pieces is None else ((each, signature(each.operator, each.arguments)) for each in pieces)


def _is_open(call: Call, what: str) -> bool:
    """The rules make their own tensors on the default device. Old releases cannot set one, and may then fail."""
    device = device_of(call.arguments)
    with contextlib.suppress(RuntimeError), device if hasattr(device, "__enter__") else _NOTHING_TO_DO:
        return is_open_on_device(call, reference_on_device(call, torch.float64)[0], what)
    return False


def _all_finite(outputs: Outputs, names: tuple[str, ...]) -> bool:
    return all(bool(outputs[name].isfinite().all()) for name in names if is_inexact(outputs[name].dtype))


def undisturbed(operator: Operator) -> ContextManager[None]:
    """Without the script's autocast, and without a library timing every algorithm for each wider shape."""
    searches = _searches(operator)
    return _with_switches_off(searches) if searches or _is_autocast_on() else _NOTHING_TO_DO


@contextlib.contextmanager
def _with_switches_off(searches: list[tuple[Callable[[bool], None], bool]]) -> Iterator[None]:
    for setter, value in searches:
        setter(not value)
    # Old releases lack it, or hold it for as long as it lives.
    no_autocast: Any = getattr(torch._C, "_DisableAutocast", object)()
    try:
        with no_autocast if hasattr(no_autocast, "__enter__") else contextlib.nullcontext():
            yield
    finally:
        del no_autocast
        for setter, value in searches:
            setter(value)


def _searches(operator: Operator) -> list[tuple[Callable[[bool], None], bool]]:
    """The setter and the present value of each switch that has a library time its kernels."""
    native: Any = torch._C
    found = []
    if operator.rule.is_convolution and native._get_cudnn_benchmark():
        found.append((native._set_cudnn_benchmark, True))
    if torch.version.hip:
        # Outside its immediate mode, MIOpen searches for an unknown shape even with no benchmark.
        if operator.rule.is_convolution and not getattr(native, "_get_miopen_immediate", lambda: True)():
            found.append((native._set_miopen_immediate, False))
        if getattr(native, "_cuda_tunableop_is_enabled", bool)() and native._cuda_tunableop_tuning_is_enabled():
            found.append((native._cuda_tunableop_tuning_enable, True))
    return found
