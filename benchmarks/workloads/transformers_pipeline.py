from tiny_models import saved_llama
from transformers import pipeline

folder = saved_llama("pipeline_model")
for placement in ({"device": 0}, {"device": "cuda:0"}, {"device_map": "auto"}):
    generate = pipeline("text-generation", model=folder, **placement)
    print(generate("the cat sat", do_sample=False, max_new_tokens=4)[0]["generated_text"])
