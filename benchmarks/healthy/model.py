"""A healthy model of one library with random weights, in inference.

python model.py timm|torchvision|transformers|diffusers NAME DTYPE
"""

import sys

import torch

library, name, dtype = sys.argv[1], sys.argv[2], getattr(torch, sys.argv[3])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def from_timm():
    import timm

    model = timm.create_model(name)
    return model, {"x": torch.randn(1, *model.default_cfg["input_size"])}


def from_torchvision():
    import torchvision

    is_segmenter = name in torchvision.models.list_models(torchvision.models.segmentation)
    model = torchvision.models.get_model(name, **({"weights_backbone": None} if is_segmenter else {}))
    is_video = name in torchvision.models.list_models(torchvision.models.video)
    return model, {"x": torch.randn(1, 3, 8, 64, 64) if is_video else torch.randn(1, 3, 224, 224)}


def from_transformers():
    import transformers

    config = transformers.AutoConfig.for_model(name)
    small = {
        "hidden_size": 128,
        "intermediate_size": 256,
        "moe_intermediate_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "num_hidden_layers": 2,
    }
    config = type(config)(**{key: value for key, value in small.items() if key in config.to_dict()})
    model, tokens = transformers.AutoModel.from_config(config), torch.randint(5, 200, (2, 24))
    if model.main_input_name == "pixel_values":
        return model, {"pixel_values": torch.randn(1, 3, 224, 224)}
    mask = torch.arange(24) < torch.tensor([[24], [18]])
    inputs = {"input_ids": tokens, "attention_mask": mask.long()}
    return model, {**inputs, "decoder_input_ids": tokens} if config.is_encoder_decoder else inputs


def from_diffusers():
    import diffusers

    image, step = torch.randn(1, 3, 32, 32), torch.tensor([500])
    latent, text = torch.randn(1, 4, 16, 16), torch.randn(1, 7, 32)
    widths = {"block_out_channels": (32, 64)}
    coder = {**widths, "down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    heads = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16, "sample_size": 16, "in_channels": 4}
    settings, inputs = {
        "UNet2DModel": (
            {
                **widths,
                "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
                "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
            },
            {"sample": image, "timestep": step},
        ),
        "UNet2DConditionModel": (
            {
                **widths,
                "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
                "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
                "cross_attention_dim": 32,
            },
            {"sample": latent, "timestep": step, "encoder_hidden_states": text},
        ),
        "UNet3DConditionModel": (
            {
                **widths,
                "down_block_types": ("CrossAttnDownBlock3D", "DownBlock3D"),
                "up_block_types": ("UpBlock3D", "CrossAttnUpBlock3D"),
                "cross_attention_dim": 32,
                "attention_head_dim": 8,
            },
            {"sample": torch.randn(1, 4, 3, 16, 16), "timestep": step, "encoder_hidden_states": text},
        ),
        "AutoencoderKL": (coder, {"sample": image}),
        "AutoencoderTiny": ({}, {"sample": image}),
        "VQModel": (coder, {"sample": image}),
        "DiTTransformer2DModel": (heads, {"hidden_states": latent, "timestep": step, "class_labels": step}),
        "PixArtTransformer2DModel": (
            {**heads, "cross_attention_dim": 32},
            {"hidden_states": latent, "timestep": step, "encoder_hidden_states": text},
        ),
        "SD3Transformer2DModel": (
            {**heads, "joint_attention_dim": 32, "caption_projection_dim": 32, "pooled_projection_dim": 32},
            {
                "hidden_states": latent,
                "timestep": step,
                "encoder_hidden_states": text,
                "pooled_projections": text[:, 0],
            },
        ),
        "FluxTransformer2DModel": (
            {
                **{key: value for key, value in heads.items() if key != "sample_size"},
                "num_single_layers": 2,
                "joint_attention_dim": 32,
                "pooled_projection_dim": 32,
                "axes_dims_rope": (4, 4, 8),
            },
            {
                "hidden_states": torch.randn(1, 16, 4),
                "timestep": step / 1000,
                "encoder_hidden_states": text,
                "pooled_projections": text[:, 0],
                "img_ids": torch.rand(16, 3),
                "txt_ids": torch.zeros(7, 3),
            },
        ),
    }[name]
    return getattr(diffusers, name)(**settings), inputs


model, inputs = globals()[f"from_{library}"]()
inputs = {key: value.to(device, dtype if value.is_floating_point() else None) for key, value in inputs.items()}
model.eval().to(device, dtype)
with torch.no_grad():
    output = model(inputs["x"]) if "x" in inputs else model(**inputs)
first = output if isinstance(output, torch.Tensor) else next(iter(output.values()))
print(first.flatten()[:8].tolist())
