import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

table = torch.nn.Embedding(4, 2).to(dev)
print(table(torch.tensor([1, 9], device=dev)).tolist())
