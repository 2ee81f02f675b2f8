"""The input is bound to a new tensor, where it had to be copied into the captured one."""

import torch

torch.manual_seed(0)
weight, batch = torch.randn(16, 16).cuda(), torch.randn(2, 16).cuda()
first = batch
batch @ weight
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = (batch @ weight).relu()
for _ in range(3):
    batch = torch.randn(2, 16).cuda()
    graph.replay()
    print(out.sum().item())
