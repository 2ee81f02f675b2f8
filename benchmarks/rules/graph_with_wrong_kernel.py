"""The pooling bug of torch 2.11, in work that only a graph does."""

import torch

torch.manual_seed(0)
x = torch.randn(2, 4, 5, 5).cuda().to(memory_format=torch.channels_last)
gradient = torch.ones(2, 4, 5, 5).cuda()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = torch.ops.aten.avg_pool2d_backward(gradient, x, [3, 3], [1, 1], [1, 1], False, True, None)
graph.replay()
print(out[0, 0].tolist())
