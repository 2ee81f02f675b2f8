import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

x = torch.full((8192, 8192), 1 / 8192, device=dev)
for _ in range(1 if dev == "cuda" else 100_000):
    y = x[:256] @ x[:, :256]
print(y[0, 0].item())
