import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
image, grid = torch.randn(1, 8, 4, 4).to(dev), (torch.rand(1, 256, 256, 2) * 2 - 1).to(dev)


def gradient():
    leaf = image.clone().requires_grad_()
    torch.nn.functional.grid_sample(leaf, grid, align_corners=False).square().sum().backward()
    return leaf.grad


print("repeats exactly:", torch.equal(gradient(), gradient()))
