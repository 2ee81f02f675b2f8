import torch
from tiny_models import saved_llama
from transformers import AutoModelForCausalLM

folder = saved_llama("device_map_model")
for placement in ("auto", "cuda", 0, {"": 0}, {"model": "cuda:0", "lm_head": 0}):
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=placement, max_memory={0: "1GiB", "cpu": "1GiB"})
    with torch.no_grad():
        print(model(torch.tensor([[3, 4, 5]]).to(0)).logits[0, -1].tolist())
