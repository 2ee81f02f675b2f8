"""A small, healthy model of one family with random weights: inference, then two training steps."""

import sys

import torch
import transformers as hf

dev = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)

tokens = torch.randint(3, 500, (2, 24))
padding = torch.ones_like(tokens)
padding[1, 18:] = 0
text = {"input_ids": tokens, "attention_mask": padding, "labels": tokens}
images = {"pixel_values": torch.randn(4, 3, 64, 64), "labels": torch.tensor([0, 1, 1, 0])}
small = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
decoder = {**small, "vocab_size": 512, "num_key_value_heads": 2}
two_sided = {
    "vocab_size": 512,
    "d_model": 64,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 128))
    },
    **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
}
families = {
    "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(vocab_size=512, **small)), text),
    "bart": lambda: (hf.BartForConditionalGeneration(hf.BartConfig(**two_sided)), text),
    "gemma2": lambda: (hf.Gemma2ForCausalLM(hf.Gemma2Config(head_dim=16, **decoder)), text),
    "mixtral": lambda: (hf.MixtralForCausalLM(hf.MixtralConfig(num_local_experts=4, **decoder)), text),
    "mamba": lambda: (hf.MambaForCausalLM(hf.MambaConfig(vocab_size=512, hidden_size=32, num_hidden_layers=1)), text),
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(image_size=64, **small)), images),
    "swin": lambda: (
        hf.SwinForImageClassification(
            hf.SwinConfig(image_size=64, embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=4)
        ),
        images,
    ),
    "convnext": lambda: (
        hf.ConvNextForImageClassification(hf.ConvNextConfig(hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1])),
        images,
    ),
    "mobilenet": lambda: (hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(depth_multiplier=0.35)), images),
    "segformer": lambda: (
        hf.SegformerForSemanticSegmentation(hf.SegformerConfig(depths=[1, 1, 1, 1], decoder_hidden_size=32)),
        {**images, "labels": torch.randint(0, 2, (4, 64, 64))},
    ),
    "albert": lambda: (hf.AlbertForMaskedLM(hf.AlbertConfig(vocab_size=512, embedding_size=32, **small)), text),
    "deberta": lambda: (
        hf.DebertaV2ForMaskedLM(hf.DebertaV2Config(vocab_size=512, relative_attention=True, **small)),
        text,
    ),
    "bloom": lambda: (hf.BloomForCausalLM(hf.BloomConfig(vocab_size=512, hidden_size=64, n_layer=2, n_head=4)), text),
    "gpt_neox": lambda: (hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(vocab_size=512, **small)), text),
    "fnet": lambda: (
        hf.FNetForMaskedLM(hf.FNetConfig(vocab_size=512, **small)),
        {"input_ids": tokens, "labels": tokens},
    ),
    "regnet": lambda: (
        hf.RegNetForImageClassification(hf.RegNetConfig(hidden_sizes=[16, 32], depths=[1, 1], groups_width=8)),
        images,
    ),
    "poolformer": lambda: (
        hf.PoolFormerForImageClassification(hf.PoolFormerConfig(hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1])),
        images,
    ),
    "beit": lambda: (
        hf.BeitForImageClassification(hf.BeitConfig(image_size=64, use_relative_position_bias=True, **small)),
        images,
    ),
    "hubert": lambda: (
        hf.HubertForSequenceClassification(hf.HubertConfig(conv_dim=[32] * 7, num_conv_pos_embeddings=16, **small)),
        {"input_values": torch.randn(2, 8000), "labels": torch.tensor([0, 1])},
    ),
    "qwen3": lambda: (hf.Qwen3ForCausalLM(hf.Qwen3Config(head_dim=16, **decoder)), text),
    "whisper": lambda: (
        hf.WhisperForConditionalGeneration(hf.WhisperConfig(max_source_positions=50, **two_sided)),
        {"input_features": torch.randn(2, 80, 100), "labels": tokens},
    ),
    "wav2vec2": lambda: (
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(conv_dim=[32] * 7, num_conv_pos_embeddings=16, **small)),
        {"input_values": torch.randn(2, 16000), "labels": torch.randint(1, 32, (2, 8))},
    ),
}

dtype = getattr(torch, sys.argv[2])
model, batch = families[sys.argv[1]]()
model.to(dev, dtype)
batch = {name: value.to(dev, dtype if value.is_floating_point() else None) for name, value in batch.items()}
with torch.no_grad():
    print(model.eval()(**batch).logits.flatten()[:8].tolist())
optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
for _ in range(2):
    loss = model(**batch).loss
    loss.backward()
    print(loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
    optimizer.step()
    optimizer.zero_grad()
