import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 4, batch_first=True), 2).eval().cuda()
x = torch.randn(2, 16, 64).cuda()
with torch.inference_mode():
    plain = encoder(x)
    with torch.autocast("cuda", dtype=torch.float16):
        mixed = encoder(x)
torch.cuda.synchronize()
print(plain[0, 0, :4], mixed[0, 0, :4])
