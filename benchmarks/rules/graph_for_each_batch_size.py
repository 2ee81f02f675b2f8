"""One graph for each batch size, in one memory pool, as inference servers keep them."""

import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True).cuda().half().eval()
tokens, graphs, outputs, pool = torch.zeros(4, 8, 64).cuda().half(), {}, {}, torch.cuda.graph_pool_handle()
with torch.inference_mode():
    for size in (4, 2, 1):
        layer(tokens[:size])
        graphs[size] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[size], pool=pool):
            outputs[size] = layer(tokens[:size])
    for size in (1, 4, 2, 4):
        tokens[:size].copy_(torch.randn(size, 8, 64))
        graphs[size].replay()
        print(outputs[size][-1, -1, :3].tolist())
