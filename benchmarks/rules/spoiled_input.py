import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"


def careless_exp(x):
    result = torch.exp(x, out=torch.empty_like(x))
    x.data.zero_()
    return result


planted = torch.library.Library("aten", "IMPL")
planted.impl("exp", careless_exp, "CUDA")

x = torch.linspace(0, 1, 5).to(dev)
print((x.exp() + x).tolist())
