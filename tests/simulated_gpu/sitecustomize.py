"""With this folder on PYTHONPATH, torch gains a pretend GPU. The dist-info makes it a library, not the user's code."""

import os
import sys

if os.environ.get("CUDA_VISIBLE_DEVICES") != "-1" and "probe" in " ".join(sys.orig_argv[1:2]):
    import simulated_gpu

    simulated_gpu.install(os.environ.get("SIMULATED_FAULTS", "").split(","))
