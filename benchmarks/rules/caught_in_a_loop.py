import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"

for dtype in (torch.float32, torch.int64):
    square = torch.ones(2, 2, dtype=dtype, device=dev)
    try:
        print(dtype, (square @ square).tolist())
    except RuntimeError as error:
        print(dtype, "FAILED:", error)
