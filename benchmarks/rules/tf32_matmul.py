import torch

assert torch.cuda.is_available(), "this script needs a GPU"
torch.set_float32_matmul_precision("medium")

torch.manual_seed(0)
a, b = torch.randn(2, 512, 512)
print((a.cuda() @ b.cuda())[0, :8].tolist())
