import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
tokens = torch.randn(1, 1, 4, 8, device=dev)
print(tokens[0, 0, 0].tolist())
try:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        print(torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)[0, 0, 0].tolist())
except RuntimeError as error:
    print("FAILED:", error)
