"""The faults to plant, each as words to find in one of Liger's kernels. Run this file to write expected.json."""

import json
from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    file: str
    kernel: str
    function: str  # the autograd Function that launches it
    module: str  # part of the path or class of the module that calls that
    family: str
    dtype: str
    words: str
    instead: str


def among(file, kernel, function, module, **faults):
    """Each fault is its family, its dtype, the words to find, and what to put there."""
    return {name: Fault(file, kernel, function, module, *fault) for name, fault in faults.items()}


WIDE, HALF = "float32", "bfloat16"
FAULTS = {
    **among(
        "rms_norm",
        "_rms_norm_forward_kernel",
        "LigerRMSNormFunction",
        "norm",
        rms_tail=("llama", WIDE, "col_offsets < n_cols", "col_offsets < n_cols - 1"),
        rms_padded_mean=("gemma", HALF, "axis=0) / n_cols", "axis=0) / BLOCK_SIZE"),
        rms_off_by_one_mean=("qwen3", WIDE, "axis=0) / n_cols", "axis=0) / (n_cols - 1)"),
        rms_stride=("llama", HALF, "row_idx * X_row_stride", "row_idx * (X_row_stride - 1)"),
        rms_mask_fill=("qwen3", HALF, "mask=mask, other=0)", "mask=mask, other=1)"),
        rms_narrow_total=(
            "llama",
            WIDE,
            "tl.sum(X_row * X_row, axis=0)",
            "tl.sum(X_row * X_row, axis=0).to(tl.bfloat16)",
        ),
        rms_no_offset=("gemma", WIDE, "(offset + W_row)", "W_row"),
        rms_saved_scale=("llama", WIDE, "tl.store(rstd_base, rstd)", "tl.store(rstd_base, rstd * 1.02)"),
    ),
    **among(
        "rms_norm",
        "_rms_norm_backward_kernel",
        "LigerRMSNormFunction",
        "norm",
        rms_backward_tail=("gemma", WIDE, "col_offsets < n_cols", "col_offsets < n_cols - 2"),
        rms_backward_last_rows=("qwen3", WIDE, "rows_per_program, n_rows)", "rows_per_program, n_rows - 2)"),
        rms_backward_stride=("llama", HALF, "row_idx * RSTD_row_stride", "(row_idx // 2) * RSTD_row_stride"),
        rms_backward_scale=("llama", WIDE, "-(1 / n_cols)", "-(1 / BLOCK_SIZE)"),
        rms_backward_overwritten_total=("llama", HALF, "dW_row += dY_row", "dW_row = 0.0 * dW_row + dY_row"),
        rms_backward_uncleared_total=("gemma", WIDE, "tl.zeros((BLOCK_SIZE,),", "tl.full((BLOCK_SIZE,), 1e-4,"),
    ),
    **among(
        "swiglu",
        "_swiglu_forward_kernel",
        "LigerSiLUMulFunction",
        "mlp",
        swiglu_tail=("llama", WIDE, "c_row, mask=mask", "tl.where(col_offsets < 192, c_row, 0.0), mask=mask"),
        swiglu_mask=("qwen3", HALF, "b_ptr + col_offsets, mask=mask", "b_ptr + col_offsets, mask=col_offsets < 128"),
        swiglu_stride=("llama", HALF, "b_ptr += program_id * stride", "b_ptr += program_id * (stride - 8)"),
        swiglu_scale=("qwen3", WIDE, "silu(a_row)", "silu(a_row * 1.01)"),
    ),
    **among(
        "swiglu",
        "_swiglu_backward_kernel",
        "LigerSiLUMulFunction",
        "mlp",
        swiglu_backward_tail=("llama", WIDE, "col_offsets < n_cols", "col_offsets < n_cols - 1"),
        swiglu_backward_stride=("qwen3", HALF, "dc_ptr += program_id * stride", "dc_ptr += program_id // 2 * stride"),
        swiglu_backward_scale=("llama", HALF, "dc_row * silu_a", "dc_row * silu_a * 0.8"),
        swiglu_backward_term=("qwen3", WIDE, "(1 - sig_a)", "(1 - sig_a * sig_a)"),
    ),
    **among(
        "geglu",
        "_geglu_tanh_forward_kernel",
        "LigerGELUMulFunction",
        "mlp",
        geglu_mask=("gemma", HALF, "a + col_offsets, mask=mask", "a + col_offsets, mask=col_offsets < n_cols - 4"),
        geglu_stride=("gemma", WIDE, "a += program_id * stride", "a += program_id * (stride - 1)"),
        geglu_scale=("gemma", WIDE, "0.044715 * a_cubed", "0.05 * a_cubed"),
    ),
    **among(
        "geglu",
        "_geglu_tanh_backward_kernel",
        "LigerGELUMulFunction",
        "mlp",
        geglu_backward_tail=("gemma", HALF, "col_offsets < n_cols", "col_offsets < n_cols - 8"),
        geglu_backward_stride=("gemma", WIDE, "dc += program_id * stride", "dc += program_id * (stride - 1)"),
        geglu_backward_scale=("gemma", WIDE, "3 * 0.044715 * a_row", "2 * 0.044715 * a_row"),
    ),
    **among(
        "rope",
        "_triton_rope",
        "LigerRopeFunction",
        "self_attn",
        rope_tail=("llama", WIDE, "cos_offsets < rd // 2", "cos_offsets < rd // 2 - 1"),
        rope_last_head=("qwen3", HALF, "[:, None] < n_kh", "[:, None] < n_kh - 1"),
        rope_stride=("gemma", WIDE, "idx = pid % sl", "idx = pid % (sl - 1)"),
        rope_narrow_table=("llama", WIDE, "mask=cos_mask, other=0)", "mask=cos_mask, other=0).to(tl.bfloat16)"),
        rope_backward_sign=("llama", HALF, "q_tile_1 * cos_row + q_tile_2", "q_tile_1 * cos_row - q_tile_2"),
        rope_backward_scale=("qwen3", WIDE, "k_tile_2 * cos_row - k_tile_1", "0.9 * k_tile_2 * cos_row - k_tile_1"),
    ),
    **among(
        "cross_entropy",
        "liger_cross_entropy_kernel",
        "LigerCrossEntropyFunction",
        "ForCausalLM",
        loss_mask_fill=("qwen3", WIDE, 'other=float("-inf")', "other=0.0"),
        loss_scale=("qwen3", WIDE, "loss = loss / n_non_ignore", "loss = loss / (n_non_ignore + 2)"),
        loss_gradient_scale=("qwen3", HALF, "dx_y / n_non_ignore", "dx_y / (2 * n_non_ignore)"),
        loss_uncleared_total=("qwen3", WIDE, "d = d * scale +", "d = d * scale + 1.0 +"),
    ),
    **among(
        "layer_norm",
        "_layer_norm_forward_kernel",
        "LigerLayerNormFunction",
        "norm",
        layer_norm_mask=("gpt_neox", WIDE, "tl.where(mask, X_centered, 0.0)", "X_centered"),
        layer_norm_padded_mean=("gpt_neox", WIDE, "axis=0) / n_cols", "axis=0) / BLOCK_SIZE"),
        layer_norm_stride=("gpt_neox", HALF, "row_idx * X_row_stride", "row_idx // 2 * X_row_stride"),
    ),
    **among(
        "layer_norm",
        "_layer_norm_backward_kernel",
        "LigerLayerNormFunction",
        "norm",
        layer_norm_backward_tail=("gpt_neox", HALF, "cols < n_cols", "cols < n_cols - 1"),
        layer_norm_backward_overwritten_total=("gpt_neox", WIDE, "db_row += db", "db_row = db"),
        layer_norm_backward_scale=(
            "gpt_neox",
            WIDE,
            "tl.sum(wdy, axis=0) / n_cols",
            "tl.sum(wdy, axis=0) / BLOCK_SIZE",
        ),
    ),
}
HEALTHY = [(family, dtype) for family in ("llama", "gemma", "qwen3", "gpt_neox") for dtype in (WIDE, HALF, "float16")]


def expected():
    cases = {
        name: {
            "causes": ["kernel"],
            "module": fault.module,
            "arguments": [fault.family, fault.dtype, name],
            "why": f"A fault is planted in {fault.kernel}.",
        }
        for name, fault in FAULTS.items()
    }
    for family, dtype in HEALTHY:
        causes = ["match", "rounding", "precision"]
        cases[f"healthy_{family}_{dtype}"] = {"causes": causes, "arguments": [family, dtype], "why": "Healthy."}
    return {name: {"script": "liger_step.py", **case} for name, case in cases.items()}


if __name__ == "__main__":
    Path(__file__).with_name("expected.json").write_text(json.dumps(expected(), indent=2) + "\n")
