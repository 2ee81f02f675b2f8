import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
layer = torch.nn.Linear(4, 2).to(dev)
print(layer(torch.ones(1, 4)).tolist())
