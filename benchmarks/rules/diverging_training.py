import torch
from torch import nn

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
layers = nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 1)
model = nn.Sequential(*layers).to(dev)
optimizer = torch.optim.SGD(model.parameters(), lr=30.0)
inputs, targets = torch.randn(32, 16).to(dev), torch.randn(32, 1).to(dev)
for _ in range(6):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    print(loss.item())
