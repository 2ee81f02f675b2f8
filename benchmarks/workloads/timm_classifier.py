"""With a name such as resnet18.a1_in1k, it loads those weights from the hub."""

import sys

import timm
import torch

torch.manual_seed(0)
model = timm.create_model(sys.argv[1] if sys.argv[1:] else "resnet10t", pretrained=bool(sys.argv[1:]))
with torch.no_grad():
    print(model.eval().cuda()(torch.rand(1, 3, 64, 64).cuda())[0, :5].tolist())
