import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.2, batch_first=True).to(dev)
optimizer = torch.optim.AdamW(layer.parameters(), fused=True)
for _ in range(2):
    loss = layer(torch.randn(2, 24, 64).to(dev))[..., 0].square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
