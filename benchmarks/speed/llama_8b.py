import torch
from transformers import AutoModelForCausalLM, LlamaConfig

dev = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
config = LlamaConfig(vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8)
with torch.device(dev):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
prompt = torch.arange(100, 132, device=dev)[None]
print(model.generate(prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False, pad_token_id=0)[0, 32:].tolist())
