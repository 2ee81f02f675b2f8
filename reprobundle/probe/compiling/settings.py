"""The settings of torch.compile that may cure a wrong graph. A name is stored in bundles, so never rename one."""

from __future__ import annotations

# Each is an attribute of torch._inductor.config, with the value that turns an optimisation off. A narrow one comes
# before a broad one, since it costs the user less speed and says more about the fault.
INDUCTOR_SETTINGS: dict[str, bool | int] = {
    "triton.mix_order_reduction": False,
    "comprehensive_padding": False,
    "layout_optimization": False,
    "shape_padding": False,
    "split_reductions": False,
    "triton.persistent_reductions": False,
    "loop_ordering_after_fusion": False,
    "epilogue_fusion": False,
    "inplace_buffers": False,
    "allow_buffer_reuse": False,
    "reorder_for_locality": False,
    "joint_graph_constant_folding": False,
    "pattern_matcher": False,
    "use_pre_grad_passes": False,
    "use_joint_graph_passes": False,
    "use_post_grad_passes": False,
    "cpp.simdlen": 1,
    "max_fusion_size": 1,
}
# Each backend leaves out the later stages. With `eager`, only Dynamo is left.
BACKENDS = ("aot_eager", "eager")

# The line for the top of a script, by the target of the change `compiler_setting`. An experiment runs this very text.
LINES = {
    **{
        name: f"import torch._inductor.config; torch._inductor.config.{name} = {value}"
        for name, value in INDUCTOR_SETTINGS.items()
    },
    **{name: f'import torch; torch.compiler.set_stance(force_backend="{name}")' for name in BACKENDS},
}
