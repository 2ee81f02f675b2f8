"""Run a script with each GPU operator repeated on the CPU, and print the operators that the usual rules flag.

The rules are torch.testing.assert_close against the CPU, and torch._dynamo.utils.same with a float64 reference.
"""

import contextlib
import json
import logging
import runpy
import sys

import torch
from torch._dynamo.utils import same
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

flagged: dict[str, set[str]] = {"assert_close": set(), "dynamo_same": set()}


def on_cpu(value: object, wide: bool) -> object:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", torch.float64 if wide and value.is_floating_point() else value.dtype, copy=True)
    if isinstance(value, torch.dtype) and wide and value.is_floating_point:
        return torch.float64
    return torch.device("cpu") if isinstance(value, torch.device) else value


def tensors(value: object) -> list[torch.Tensor]:
    return [each.cpu() for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


class Shadow(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        skipped = func.is_view or "empty" in str(func) or torch.Tag.nondeterministic_seeded in func.tags
        on_gpu = any(
            getattr(each, "is_cuda", False) or str(each).startswith("cuda")
            for each in tree_leaves((args, kwargs))
            if isinstance(each, torch.Tensor | torch.device)
        )
        if skipped or not on_gpu:
            return func(*args, **kwargs)
        copies = [tree_map(lambda value, wide=wide: on_cpu(value, wide), (args, kwargs)) for wide in (False, True)]
        result = func(*args, **kwargs)
        torch.cuda.synchronize()
        with contextlib.suppress(RuntimeError):  # no CPU kernel
            native, wide = (tensors(func(*each_args, **each_kwargs)) for each_args, each_kwargs in copies)
            for actual, expected, exact in zip(tensors(result), native, wide, strict=False):
                if actual.shape != expected.shape:
                    continue  # a workspace
                try:
                    torch.testing.assert_close(actual, expected, equal_nan=True, check_dtype=False)
                except AssertionError:
                    flagged["assert_close"].add(str(func))
                if not same(expected, actual.to(expected.dtype), exact, equal_nan=True):
                    flagged["dynamo_same"].add(str(func))
        return result


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    with contextlib.suppress(Exception), Shadow():
        runpy.run_path(sys.argv[1], run_name="__main__")
    print("\n" + json.dumps({rule: sorted(names) for rule, names in flagged.items()}))
