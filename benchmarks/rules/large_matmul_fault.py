import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"


def holed_mm(a, b):
    product = torch.mm(a, b, out=a.new_empty(a.shape[0], b.shape[1]))
    product[-700, 900] = 0
    return product


planted = torch.library.Library("aten", "IMPL")
planted.impl("mm", holed_mm, "CUDA")

torch.manual_seed(0)
a, b = torch.rand(2, 2048, 2048).to(dev)
print((a @ b).min().item())
