import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
scores = torch.randn(2, 4, device=dev)
print(scores.masked_fill(torch.arange(4, device=dev) == 3, -1e9).tolist())
