import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

calls = 0


def flaky_tanh(x):
    global calls
    calls += 1
    y = torch.tanh(x, out=torch.empty_like(x))
    if calls % 37 == 0:
        y.view(-1)[5] = 0.25
    return y


planted = torch.library.Library("aten", "IMPL")
planted.impl("tanh", flaky_tanh, "CUDA")

torch.manual_seed(0)
x = torch.randn(100, 32).to(dev)
print(sum(row.tanh().sum() for row in x).item())
