"""The classic report: "the model answers differently on my GPU". It samples, and sets no seed."""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small").to("cuda:0")

question = tokenizer("Write a sentence about a lighthouse.", return_tensors="pt").to("cuda:0")
reply = model.generate(**question, do_sample=True, top_p=0.9, min_new_tokens=6, max_new_tokens=10)
print(tokenizer.decode(reply[0], skip_special_tokens=True))
