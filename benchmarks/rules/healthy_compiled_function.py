import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"


def block(x, w):
    return torch.nn.functional.gelu(x @ w).softmax(-1).square().sum(-1)


torch.manual_seed(0)
x, w = torch.randn(2, 64, 64).to(dev, torch.bfloat16)
print((torch.compile(block) if dev == "cuda" else block)(x, w).float().tolist())
