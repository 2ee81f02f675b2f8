"""Weights that go through native code, at an absolute path, beside a log that must never hold an earlier run's line."""

import os
from pathlib import Path

import safetensors.torch
import torch

folder = Path("/tmp/reprobundle-written-weights")
folder.mkdir(exist_ok=True)
torch.manual_seed(0)
weights = {"w": torch.rand(4, 4).cuda()}
torch.save(weights, folder / "w.pt")
safetensors.torch.save_file(weights, folder / "w.safetensors")
with open(folder / "log.txt", "a") as log:
    print("ran", file=log)

with safetensors.safe_open(folder / "w.safetensors", "pt", device="cuda") as file:
    total = file.get_tensor("w") + torch.load(folder / "w.pt", map_location="cuda")["w"]
total += safetensors.torch.load_file(folder / "w.safetensors", device=0)["w"]
print((total + os.path.getsize(folder / "log.txt")).tolist())
