import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
lstm = torch.nn.LSTM(16, 32, num_layers=2, dropout=0.3, bidirectional=True, batch_first=True).to(dev)
gru = torch.nn.GRUCell(64, 8).to(dev)
packed = torch.nn.utils.rnn.pack_padded_sequence(torch.randn(3, 7, 16).to(dev), [7, 5, 2], batch_first=True)
loss = gru(lstm(packed)[0].data).square().sum() + lstm(torch.randn(3, 7, 16).to(dev))[1][1].sum()
loss.backward()
print(loss.item(), lstm.weight_ih_l0.grad.norm().item())
