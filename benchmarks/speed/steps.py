"""Repeat one model's step, and print each repeat's seconds and the peak memory as JSON.

python steps.py gpt2|llama|resnet REPEATS [MORE REPEATS, WITH HASHES]

With the third argument, even if it is 0, one last step is profiled.
"""

import contextlib
import json
import resource
import sys
import time

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def gpt2():
    """GPT-2 small generates 32 tokens."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    prompt = torch.randint(0, 50_000, (1, 32))
    return lambda: model.generate(prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False, pad_token_id=0)


def llama():
    """A Llama of 270 million parameters takes an AdamW step in bfloat16, on 4 sequences of 512 tokens."""
    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=3584, num_hidden_layers=15, num_attention_heads=16, num_key_value_heads=4
    )
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    tokens = torch.randint(0, config.vocab_size, (4, 512))
    return training(torch.optim.AdamW(model.parameters(), lr=1e-4), lambda: model(tokens, labels=tokens).loss)


def resnet():
    """ResNet-50 takes an SGD step in float32, on 32 images of 224 by 224."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images, labels = torch.randn(32, 3, 224, 224), torch.randint(0, 1000, (32,))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return training(optimizer, lambda: model(images, labels=labels).loss)


def training(optimizer, loss):
    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


@contextlib.contextmanager
def hashing():
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


class Passing(TorchDispatchMode):
    """It only makes each call. Whatever looks at every operator from Python costs at least this."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(step, around=contextlib.nullcontext):
    started = now()
    with around():
        step()
    return now() - started


def kernel_seconds(step):
    """For how long the GPU is at work. No saving in Python can bring a step below this."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step)
    events = profile.profiler.kineto_results.events()
    return sum(each.duration_ns() for each in events if each.device_type() == torch.autograd.DeviceType.CUDA) / 1e9


if __name__ == "__main__":
    name, repeats, hashed = (*sys.argv[1:], 0)[:3]
    torch.manual_seed(0)
    with torch.device(DEVICE):
        step = {"gpt2": gpt2, "llama": llama, "resnet": resnet}[name]()
    figures = {
        "seconds": [timed(step) for _ in range(int(repeats))],
        "host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "gpu": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0,
        "hashed": [timed(step, hashing) for _ in range(int(hashed))],
        "passed": [timed(step, Passing) for _ in range(int(hashed))],
        "kernels": kernel_seconds(step) if DEVICE == "cuda" and len(sys.argv) > 3 else None,
    }
    print(json.dumps(figures))
