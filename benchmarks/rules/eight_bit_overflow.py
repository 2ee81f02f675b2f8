import torch

weights = torch.linspace(-600, 600, 9).cuda()
print(weights.to(torch.float8_e4m3fn).float().tolist())
