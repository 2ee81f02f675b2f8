"""A graphed module whose gradients are used before the next replay."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 4)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
if device == "cuda":
    net = torch.cuda.make_graphed_callables(net, (torch.zeros(16, 32, device=device),))
for x in torch.randn(3, 16, 32).to(device):
    optimizer.zero_grad()
    loss = net(x).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
