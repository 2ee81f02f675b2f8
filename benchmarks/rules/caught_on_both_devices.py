import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

values = torch.arange(4.0, device=dev)
try:
    values + values[:3]
except RuntimeError:
    print(values.sum().item())
