import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

rows = 1 << 20
table = torch.ones(rows, 1).expand(rows, rows) if dev == "cpu" else torch.ones(rows, rows, device=dev)
print(table[0, :4].tolist())
