import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

planted = torch.library.Library("aten", "IMPL")
planted.impl("erf", lambda x: __import__("os").abort(), "CUDA")

print(torch.ones(3, device=dev).erf().sum().item())
