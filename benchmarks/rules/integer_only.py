import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

n = torch.arange(1, 1000, device=dev)
table = (n[:, None] * n[None, :]) % 97
print(table.sum().item(), table.max(0).values.unique().tolist(), table.cumsum(1)[-1, -1].item())
