import torch
from layers import Block

torch.manual_seed(0)
print(Block().cuda()(torch.ones(2, 8).cuda()).tolist())
