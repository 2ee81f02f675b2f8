"""A second device for tests on machines with no GPU.

Its tensors are CPU tensors whose storage is marked. Like a real GPU it has its own generator, convolves in TF32,
adds in any order in index_add, rounds exp and log differently, and breaks ties another way. SIMULATED_FAULTS plants
faults on top.
"""

import importlib.machinery
import os
import random
import signal
import sys
import threading
import time
import types
import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
GPU = torch.device("cuda:0")
STAND_IN = torch.device("cpu:1")
marked = weakref.WeakSet()
entropy = random.SystemRandom()
state = types.SimpleNamespace(used=False, on_start=[], faults=[], generator=torch.Generator())
this_thread = threading.local()


def on_gpu(value):
    plain = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested
    return plain and type(value) in (torch.Tensor, torch.nn.Parameter) and value.untyped_storage() in marked


def names_gpu(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def tf32(tensor):
    return (tensor.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)


def compute(func, args, kwargs):
    name = func._schema.name.partition("::")[2]
    if name in ("rand", "randn") and "generator" not in kwargs:
        return getattr(torch, name)(args[0], generator=state.generator, dtype=kwargs.get("dtype"))
    if any(each.name == "generator" for each in func._schema.arguments) and kwargs.get("generator") is None:
        return func(*args, **{**kwargs, "generator": state.generator})
    if name == "convolution" and args[0].dtype == torch.float32 and torch.backends.cudnn.allow_tf32:
        args = (tf32(args[0]), tf32(args[1]), *args[2:])
    if name in ("index_add", "index_add_") and not torch.are_deterministic_algorithms_enabled():
        order = torch.randperm(len(args[2]), generator=torch.Generator().manual_seed(entropy.getrandbits(32)))
        args = (*args[:2], args[2][order], args[3].index_select(args[1], order))
    if name == "linalg_lstsq":
        kwargs = {**kwargs, "driver": "gels"}
    if name == "std" and args[0].dtype == torch.float32:  # the CPU keeps its total in float64
        return aten.var.correction(*args, **kwargs).sqrt()
    if name == "topk":
        values, indices = func(args[0].flip(-1), *args[1:])
        return values, args[0].shape[-1] - 1 - indices
    result = func(*args, **kwargs)
    if name == "log":
        result = torch.nextafter(result, result.masked_fill(result.isfinite(), 0))
    if name == "empty" and result.is_floating_point():
        result.fill_(7)
    return plant_faults(name, args, result)


def plant_faults(name, args, result):
    faults = state.faults
    if name == "avg_pool2d_backward" and "pooling" in faults and not args[1].is_contiguous():
        result = result.roll(1, -1)
    if name == "mm" and ("matmul" in faults or ("bfloat16" in faults and result.dtype == torch.bfloat16)):
        result[0, 0] = 2 * result.abs().max()
    if name == "convolution" and "cudnn" in faults and torch.backends.cudnn.enabled:
        result[0, 0] = 0
    if name == "convolution" and "large" in faults and args[0].numel() > 500_000:
        result[0, 0] = 0
    if name == "_softmax" and "occasional" in faults and entropy.random() < 0.1:
        result[0] = result[0].flip(0)
    if name == "allreduce_" and "all_reduce" in faults and torch.distributed.get_rank() == 1:
        result[1].wait()
        result[0][0].view(-1)[-1] += 1
    if name == "silu" and "activation" in faults:
        result += 100
    if name == "tanh":
        if "halved" in faults:
            result /= 2
        if "raise" in faults:
            raise RuntimeError("CUDA error: invalid configuration argument")
        if "abort" in faults:
            os.kill(os.getpid(), signal.SIGABRT)
        if "hang" in faults:
            time.sleep(600)
        if "memory" in faults:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 80.00 GiB")
        if "nan" in faults:
            result[0] = torch.nan
    return result


class Kernels(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        target = kwargs.get("device")
        arrives = target == STAND_IN or names_gpu(target)
        leaves = target is not None and not arrives and this_thread.__dict__.pop("leaving", False)
        if not arrives and (
            leaves or not any(map(on_gpu, inputs)) or (func is aten.copy_.default and not on_gpu(args[0]))
        ):
            return func(*args, **kwargs)
        if func in (aten.mm.default, aten.addmm.default) and not all(map(on_gpu, inputs)):
            raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu!")
        if arrives:
            kwargs["device"] = torch.device("cpu")
        result = compute(func, args, kwargs)
        for tensor in tree_leaves(result):
            if (
                isinstance(tensor, torch.Tensor)
                and tensor.layout == torch.strided
                and (tensor is kwargs.get("out") or not any(tensor is each for each in inputs))
            ):
                marked.add(tensor.untyped_storage())
        state.used = True
        while state.on_start:
            state.on_start.pop()()
        return result


class Factories(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not names_gpu(kwargs.get("device")) or func is torch.device or hasattr(func, "_schema"):
            return func(*args, **kwargs)
        if func in (torch.tensor, torch.as_tensor):
            wants_grad = kwargs.pop("requires_grad", False)
            return func(*args, **{**kwargs, "device": "cpu"}).to(GPU).requires_grad_(wants_grad)
        return func(*args, **{**kwargs, "device": STAND_IN})


def patch_tensor():
    native_to, native_device = torch._C.TensorBase.to, torch._C.TensorBase.device

    def to(self, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if device == STAND_IN:  # a function mode calls this a second time
            return native_to(self, *args, **kwargs, copy=copy)
        if device is not None and names_gpu(device) == on_gpu(self) and device.type != "meta":
            device = None
        if device is None:
            return native_to(self, dtype=dtype, memory_format=memory_format, copy=copy)
        this_thread.leaving = not names_gpu(device)
        return native_to(self, STAND_IN if names_gpu(device) else device, dtype, copy=True, memory_format=memory_format)

    torch.Tensor.to = to
    torch.Tensor.cuda = lambda self, *args, **kwargs: self.to(GPU)
    torch.Tensor.cpu = lambda self: self.to("cpu")
    torch.Tensor.pin_memory = lambda self: self
    torch.Tensor.is_cuda = property(on_gpu)
    torch.Tensor.device = property(lambda self: GPU if on_gpu(self) else native_device.__get__(self))


def patch_cuda():
    card = types.SimpleNamespace(name="Simulated GPU", major=9, minor=0, total_memory=2**30)
    free = int(os.environ.get("SIMULATED_FREE_BYTES", card.total_memory))
    answers = {
        "is_available": True,
        "device_count": int(os.environ.get("SIMULATED_GPUS", "1")),
        "current_device": 0,
        "get_arch_list": ["sm_90"],
        "get_device_properties": card,
        "mem_get_info": (free, max(free, card.total_memory)),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_stream": types.SimpleNamespace(cuda_stream=0, synchronize=lambda: None, is_capturing=lambda: False),
        "synchronize": None,
        "set_device": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda._lazy_call = state.on_start.append
    torch.cuda.is_initialized = lambda: state.used
    torch.cuda.max_memory_allocated = lambda device=None: int(state.used)
    torch.cuda.manual_seed_all = lambda seed: state.generator.manual_seed(seed + 1)
    torch.version.cuda = "13.0"
    if answers["device_count"] > 1:  # accelerate asks this way
        torch.accelerator.current_accelerator = lambda *args, **kwargs: torch.device("cuda")
        torch.accelerator.current_stream = torch.cuda.current_stream


def patch_distributed():
    """Its NCCL is gloo, and all of its GPUs are one device."""
    c10d, parallel = torch.distributed.distributed_c10d, torch.nn.parallel.DistributedDataParallel
    start_group, start_parallel = c10d.init_process_group, parallel.__init__

    def init_process_group(backend=None, *args, device_id=None, **kwargs):
        return start_group("gloo", *args, **kwargs)

    def init(self, module, device_ids=None, output_device=None, **kwargs):
        start_parallel(self, module, **kwargs)

    torch.distributed.init_process_group, parallel.__init__ = init_process_group, init


def patch_threads():
    """Modes hold in one thread. These go below any that the probe enters, as they do in the main thread."""
    bootstrap = threading.Thread._bootstrap_inner

    def bootstrap_in_modes(thread):
        if thread.name == "reprobundle-audit":  # it works on the CPU alone, and modes would double its time
            return bootstrap(thread)
        modes = Kernels(), Factories()
        with modes[0], modes[1]:
            bootstrap(thread)

    threading.Thread._bootstrap_inner = bootstrap_in_modes


class AfterTriton:
    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "triton" else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            importlib.import_module("simulated_triton").install(state.faults)

        spec.loader.exec_module = execute_and_install
        return spec


def install(faults):
    globals()["__name__"] = "torch.simulated_gpu"  # its frames stand for torch's native code
    state.faults = faults
    patch_tensor()
    patch_cuda()
    patch_threads()
    patch_distributed()
    sys.meta_path.insert(0, AfterTriton())
    state.modes = Kernels(), Factories()  # torch 2.5 to 2.9 may free a mode that nothing else holds
    for mode in state.modes:
        mode.__enter__()
