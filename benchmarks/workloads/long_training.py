"""It never ends and prints nothing: capture it with --steps. The argument `amp` turns mixed precision on."""

import sys

import torch

torch.manual_seed(0)
amp = "amp" in sys.argv
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
scaler = torch.cuda.amp.GradScaler(init_scale=128.0, enabled=amp)
while True:
    inputs = torch.randn(32, 8).cuda()
    with torch.autocast("cuda", enabled=amp):
        loss = (model(inputs).float() - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
