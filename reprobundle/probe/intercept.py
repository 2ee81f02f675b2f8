"""The dispatch mode that every operator of a traced, audited or altered run passes through."""

from __future__ import annotations

import functools
import gc
import time
from typing import Any, Callable

import torch

from .audit.live.auditor import Auditor
from .audit.live.evidence import Extractor
from .audit.live.nonfinite import NonFiniteFollower
from .audit.live.snapshot import after_call, why_unauditable
from .base import switches
from .base.hooks import Function, enter_everywhere, instruments_off, wrap
from .base.log import Log
from .base.plan import Plan
from .kernels import subclasses
from .kernels.context import KernelContext
from .kernels.custom import CustomOperators
from .kernels.graphs.replays import Graphs
from .kernels.higher_order import HigherOrderOperators
from .kernels.holders import calls as holders
from .kernels.triton import launches
from .ops.calls import CPU, Arguments, copy_to, device_of, outputs_of, run_on_cpu, wait_for_calls
from .ops.context import Locator
from .ops.dispatch_modes import EagerMode, records_a_graph, restore_view_bits, works_on_shapes_only
from .ops.operators import Operator, describe
from .ops.rules.normalisation import MUTATING_COMPOSITES
from .ops.rules.rule import Kind
from .ops.tensors import is_plain, tensor_list, tensors_in
from .ranks.callers import ddp_is_calling
from .ranks.collectives import Collectives
from .ranks.routes import is_collective
from .recording import foreign
from .recording.hazards import Hazards
from .recording.ledger import CallSite, Ledger
from .recording.results import ResultRecorder
from .recording.streams import Streams

_META = torch.device("meta")
# The audit makes at least this many, and Python would search for garbage as much more often.
_OBJECTS_FOR_ONE_OF_THE_SCRIPTS = 10
# Each is one Python function for all devices.
_FSDP_COPIES = ("fsdp.all_gather_copy_in.default", "fsdp.split_with_sizes_copy.default", "fsdp.chunk_cat.default")


def install(plan: Plan, log: Log, recorder: ResultRecorder) -> None:
    interceptor = Interceptor(plan, log, recorder)
    if plan.observes_operators:
        log.add_total("tally", functools.partial(interceptor.ledger.tally, plan.side))
    if plan.instrument == "audit":
        log.at_exit(interceptor.finish)  # before the tally
        gc.set_threshold(_OBJECTS_FOR_ONE_OF_THE_SCRIPTS * gc.get_threshold()[0])
        wrap(torch.cuda, "set_stream", interceptor.before_unseen_work)
        wrap(torch.Tensor, "data_ptr", interceptor.before_unseen_work)
    launches.install(interceptor.kernels)
    holders.install(interceptor.kernels)
    Graphs(interceptor.kernels).install()
    if plan.instrument == "audit" or plan.has("replace"):
        for name in MUTATING_COMPOSITES:
            wrap(
                torch,
                name,
                functools.partial(interceptor.on_composite, describe(getattr(torch.ops.aten, name).default)),
            )
    if plan.instrument == "audit":
        wrap(torch.nn.functional, "scaled_dot_product_attention", interceptor.on_attention)
    subclasses.install()
    if interceptor.streams:
        interceptor.streams.install()
        foreign.install(log)
    if torch.__version__ < (2, 2):
        _inference_mode_as_no_grad()
    enter_everywhere(lambda: _Mode(interceptor))


def _inference_mode_as_no_grad() -> None:
    """In old releases, no factory works in inference mode under any dispatch mode."""

    def enter(original: Function, context: Any) -> None:
        context.had_grad = torch.is_grad_enabled()
        torch.set_grad_enabled(not context.mode)

    wrap(torch.inference_mode, "__enter__", enter)
    wrap(torch.inference_mode, "__exit__", lambda original, context, *_: torch._C._set_grad_enabled(context.had_grad))


class _Mode(EagerMode):
    supports_higher_order_operators = True

    def __init__(self, interceptor: Interceptor) -> None:
        super().__init__()
        self._interceptor = interceptor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        restore_view_bits()
        if instruments_off.depth or works_on_shapes_only() or records_a_graph():
            return func(*args, **kwargs)
        if not hasattr(func, "overloadpacket"):
            return self._interceptor.higher_order.run(func, args, kwargs)
        if types and any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass turns it into plain calls, which come back here
        operator, key = _described(func)
        # A nested or sparse tensor may have a kernel of its own in place of the parts.
        if key is not None and all(map(is_plain, tensors_in((args, kwargs)))):
            with self:
                return func._op_dk(key, *args, **kwargs)
        interceptor = self._interceptor
        instruments_off.depth += 1
        try:
            for early_listener in interceptor.kernels.early_listeners:
                early_listener(operator, args, kwargs)
            try:
                returned = interceptor.on_call(operator, args, kwargs)
            except Exception as error:
                interceptor.on_error(operator, args, kwargs, error)
                raise
            for listener in interceptor.kernels.call_listeners:
                listener(operator, args, kwargs, returned)
            return returned
        finally:
            instruments_off.depth -= 1


@functools.lru_cache(maxsize=None)
def _described(func: Any) -> tuple[Operator, Any]:
    return describe(func), _key_of_its_parts(func)


def _key_of_its_parts(func: Any) -> Any:
    """The dispatch key of a kernel that only calls other operators, if it has one."""
    if describe(func).full_name in _FSDP_COPIES:
        return torch._C.DispatchKey.CPU
    # A composite is seen whole only under inference_mode.
    return torch._C.DispatchKey.CompositeImplicitAutograd if _is_composite(func) else None


def _is_composite(func: Any) -> bool:
    if describe(func).kind is Kind.NO_COMPUTE and not describe(func).rule.may_copy:
        return False
    name = func.name() if callable(func.name) else func.name
    if not torch._C._dispatch_has_kernel(name):
        return False
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    keys = torch._C.DispatchKey
    return has(keys.CompositeImplicitAutograd) and not (has(keys.CPU) or has(keys.CUDA))


class Interceptor:
    def __init__(self, plan: Plan, log: Log, recorder: ResultRecorder) -> None:
        self.log = log
        self.ledger = Ledger(log)
        self._plan = plan
        self._watching = plan.observes_operators
        self._locator = Locator()
        self.kernels = KernelContext(plan, log, self.ledger, self._locator, lambda: _Mode(self))
        self.higher_order = HigherOrderOperators(self.kernels)
        self._custom = CustomOperators(self.kernels)
        self._hazards = Hazards(self.ledger)
        self.streams = Streams(self.ledger) if plan.instrument == "audit" and plan.side == "gpu" else None
        self._auditor = Auditor(plan, log, self.ledger, recorder)
        self._extractor = Extractor(log)
        self._follower = NonFiniteFollower(log) if plan.instrument == "nonfinite" else None
        self._collectives = Collectives(plan, log, self.ledger, self._hazards, self._follower)
        if self._follower:
            recorder.on_result = self._follower.on_result
        elif plan.instrument == "audit":
            recorder.on_result = self._on_result
        self._jitters, self._same_draws = plan.has("jitter"), plan.has("same_draws")
        self._on_cpu = plan.targets("on_cpu")
        self._jitter = torch.Generator().manual_seed(int(min(plan.targets("jitter"), default=0)))

    def on_call(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if operator.kind is Kind.NO_COMPUTE and not operator.rule.allocates:
            return operator.overload(*args, **kwargs)
        arguments = operator.bind(args, kwargs)
        tensors = tensor_list(arguments)
        device = device_of(arguments, tensors)
        if device == _META:
            return operator.overload(*args, **kwargs)
        call_site = self._call_site(operator.full_name, device, arguments, tensors)
        if operator.kind is Kind.CUSTOM:
            self._auditor.catch_up()
        if is_collective(operator):
            return self._collectives.run(operator, call_site, lambda: operator.overload(*args, **kwargs))
        self._collectives.before(operator, call_site)
        execute = self._executor(operator, arguments, device) or (lambda: operator.overload(*args, **kwargs))
        if operator.full_name == self._plan.extract and self._plan.instrument == "trace":
            self._extract(operator, call_site)
        if self._plan.instrument in ("trace", "nonfinite"):
            execute = functools.partial(self._traced, execute, call_site, device)
        if self._follower:
            execute = functools.partial(self._follower.run, operator, call_site, execute)
        if operator.kind is Kind.NO_COMPUTE:
            returned = execute()
            if self._plan.has("zero_empty") and is_plain(returned):
                returned.zero_()
        else:
            auditor = self._custom if operator.kind is Kind.CUSTOM else self._auditor
            returned = auditor.run(operator, call_site, execute)
            self.ledger.calls[call_site.operator, call_site.device] += 1
            if self.streams and call_site.device == "gpu":
                self.streams.check(operator, call_site, returned)
        if self._watching and not ((operator.rule.allocates or arguments.get("non_blocking")) and ddp_is_calling()):
            self._hazards.check(operator, call_site, returned)
        if self._jitters and operator.kind not in (Kind.NO_COMPUTE, Kind.EXACT) and not operator.draws:
            self._shake(operator, arguments, returned)
        return returned

    def on_error(self, operator: Operator, args: Any, kwargs: Any, error: Exception) -> None:
        """The script may catch it, and then nothing else would show that a call failed."""
        arguments = operator.bind(args, kwargs)
        device = device_of(arguments)
        if self._follower:
            self._follower.on_error(arguments)
        if self._plan.instrument == "audit" and device.type != "meta":
            self._auditor.catch_up()
            self.ledger.note("raised", self._call_site(operator.full_name, device, arguments), type(error).__name__)

    def on_attention(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """Note the error of an attention that no backend takes, which is raised before any operator is called."""
        try:
            return original(*args, **kwargs)
        except RuntimeError as error:
            if not instruments_off:
                with instruments_off:
                    self.on_error(describe(torch.ops.aten.scaled_dot_product_attention.default), args, kwargs, error)
            raise

    def on_composite(self, operator: Operator, original: Function, *args: Any, **kwargs: Any) -> Any:
        arguments = operator.bind(args, kwargs)
        if instruments_off or arguments["running_mean"] is None:
            return original(*args, **kwargs)
        with instruments_off:
            call_site = self._call_site(operator.full_name, device_of(arguments), arguments)
        return self._auditor.run_composite(operator, call_site, lambda: original(*args, **kwargs))

    def before_unseen_work(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """A kernel that no operator launches could race with a waiting check, or write astray into its copies."""
        if not instruments_off:
            self._auditor.catch_up()
        return original(*args, **kwargs)

    def finish(self) -> None:
        self._auditor.finish()

    def _on_result(self, tensor: torch.Tensor, via: str) -> None:
        self._auditor.catch_up()  # the process may be killed once it has given its answer
        # Printing a tensor or taking its item is a copy to the host that no operator call shows.
        if self.streams and tensor.is_cuda:
            with instruments_off:
                copy = CallSite("aten._to_copy.default", "gpu", self._locator.locate, {"self": tensor})
                self.streams.check(describe(torch.ops.aten._to_copy.default), copy, 0)

    def _extract(self, operator: Operator, call_site: CallSite) -> None:
        """Keep each call that looks like the one that crashed. The last to be kept is that one."""
        wanted = self._plan.suspects[0]["inputs"]
        if call_site.as_fields()["inputs"] == wanted and not why_unauditable(operator, call_site.arguments):
            call = after_call(operator, call_site.arguments, copy_to(call_site.arguments, CPU), {})
            self._extractor.keep(call, call_site.arguments)

    def _call_site(
        self, name: str, device: torch.device, arguments: Arguments, tensors: list[torch.Tensor] | None = None
    ) -> CallSite:
        call_site = CallSite(name, "cpu" if device == CPU else "gpu", self._locator.locate, arguments)
        if tensors is not None:
            call_site.tensors = tensors
        may_have_backward = self._watching and any(tensor.requires_grad for tensor in call_site.tensors)
        if may_have_backward and (context := self._locator.remember()):
            call_site.context = context
        return call_site

    def _executor(self, operator: Operator, arguments: Arguments, device: torch.device) -> Callable[[], Any] | None:
        """The stand-in that this experiment has for the call, if any."""
        if device == CPU:
            return None
        if operator.full_name in self._on_cpu:
            return lambda: run_on_cpu(operator, arguments)
        if self._same_draws and operator.draws and operator.is_random(arguments):
            return lambda: run_on_cpu(operator, arguments, operator.rule.draw_on_cpu)
        return None

    def _traced(self, execute: Callable[[], Any], call_site: CallSite, device: torch.device) -> Any:
        """Wait for the call to finish, so that a failure is blamed on it and not on a later call."""
        fields = call_site.as_fields()
        self.log.set_open_call({"call": fields, "started": time.time()})
        try:
            returned = execute()
            if device != CPU and not torch.cuda.is_current_stream_capturing():
                wait_for_calls(device)
        except Exception as error:
            if not _left_behind(call_site.arguments, error):
                self.log.emit("failed", call=fields, message=str(error)[:2000])
            raise
        finally:
            self.log.set_open_call(None)
        return returned

    def _shake(self, operator: Operator, arguments: Arguments, returned: Any) -> None:
        """Round differently, as another correct kernel might."""
        family = operator.rule.tf32_family
        tf32 = family is not None and switches.tf32_allowed(torch, family)
        for tensor in outputs_of(operator, arguments, returned).values():
            if tensor.is_floating_point() and is_plain(tensor) and 0 not in tensor.stride():
                size = (
                    2**-11
                    if tf32 and tensor.is_cuda and tensor.dtype == torch.float32
                    else torch.finfo(tensor.dtype).eps
                )
                noise = torch.randn(tensor.shape, generator=self._jitter, dtype=torch.float64, device=CPU)
                tensor.copy_(tensor.cpu() * (1 + size * noise))


def _left_behind(arguments: Arguments, error: Exception) -> bool:
    """Whether a forgotten `.to(device)` can be what the call objects to, however its message is worded."""
    devices = {tensor.device for tensor in tensors_in(arguments) if tensor.dim()}
    return len(devices) > 1 and not any(text in str(error) for text in ("CUDA error", "HIP error"))
