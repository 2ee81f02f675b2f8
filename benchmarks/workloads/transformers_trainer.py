"""Far too long to finish: capture it with --steps. Arguments such as fp16, bf16 and tf32 turn that setting on."""

import sys

import torch
from tiny_models import WORDS, llama
from transformers import Trainer, TrainingArguments

model = llama()
rows = [{"input_ids": row, "labels": row} for row in torch.randint(3, len(WORDS), (32, 8))]
flags = dict.fromkeys(sys.argv[1:], True)
settings = TrainingArguments("trainer_output", max_steps=10**6, optim="sgd", learning_rate=0.1, report_to=[], **flags)
Trainer(model, settings, train_dataset=rows).train()
