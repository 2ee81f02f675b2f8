import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

values = torch.arange(100_000.0, device=dev)
slots = torch.zeros(100_000, dtype=torch.long, device=dev)
print(torch.zeros(1, device=dev).scatter_(0, slots, values).tolist())
