"""With this folder on PYTHONPATH, torch gains a pretend GPU. The dist-info makes it a library, not the user's code."""

import gc
import importlib.machinery
import os
import sys


def install():
    # If the variable were read in a warm process, the runs on the CPU would need a second one.
    if "_reprobundle_probe.warm.server" in sys.modules:
        install_until_hidden()
    elif os.environ.get("CUDA_VISIBLE_DEVICES") != "-1":
        plug_in()


def plug_in():
    import simulated_gpu

    simulated_gpu.install(os.environ.get("SIMULATED_FAULTS", "").split(","))
    return simulated_gpu


def install_until_hidden():
    """A real GPU can be hidden until it starts, so the runs on both sides are forks of one warm process."""
    import threading

    import torch

    owners = torch.Tensor, torch.version, torch.accelerator, torch.distributed, threading.Thread
    before = [(owner, dict(vars(owner))) for owner in (*owners, torch.nn.parallel.DistributedDataParallel)]
    simulated_gpu = plug_in()
    patched = [
        (owner, name, old.get(name))
        for owner, old in before
        for name, value in vars(owner).items()
        if value is not old.get(name)
    ]

    def hide(event, args):
        is_hiding = event == "os.putenv" and args == (b"CUDA_VISIBLE_DEVICES", b"-1")
        if is_hiding and patched and b"REPROBUNDLE_PROCESS" not in os.environb:  # before the run has begun
            for mode in reversed(simulated_gpu.state.modes):
                mode.__exit__(None, None, None)
            while patched:  # a run on the CPU has stand-ins of its own for torch.cuda
                owner, name, old = patched.pop()
                delattr(owner, name) if old is None and owner is torch.Tensor else setattr(owner, name, old)
            sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, simulated_gpu.AfterTriton)]
        elif event == "import" and args[0].startswith("triton.") and patched:
            os.environ.get("CUDA_VISIBLE_DEVICES")  # its simulation cannot be undone, and this tells the probe so

    sys.addaudithook(hide)


class AfterTorch:
    """Many processes of a run never import it."""

    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            gc.disable()  # searching for garbage is a fifth of the time that torch takes to load
            execute(module)
            gc.enable()
            install()

        spec.loader.exec_module = execute_and_install
        return spec


is_ours = "probe" in " ".join(sys.orig_argv[1:2]) or os.environ.get("REPROBUNDLE_PROCESS")
if os.environ.get("CUDA_VISIBLE_DEVICES") != "-1" and is_ours:
    sys.meta_path.insert(0, AfterTorch())
