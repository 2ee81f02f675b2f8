import pytest
import torch


def test_float32_stands_in_for_every_way_to_ask_for_16_bits(probe):
    run = probe(
        """
        import torch
        layer = torch.nn.Linear(2, 2).half()
        made = [torch.ones(2, dtype=torch.bfloat16), torch.ones(2).half(), torch.ones(2).to(torch.half), layer.weight]
        made.append(torch.tensor([0x3C00], dtype=torch.int16).view(torch.float16) * 2)
        with torch.autocast("cpu"):
            made.append(layer(made[0]))
        print({tensor.dtype for tensor in made}, made[4].item())
        """,
        changes=[["float32", ""]],
    )
    assert run.stdout == "{torch.float32} 2.0\n", run.stderr


def test_the_script_cannot_turn_tf32_back_on(probe):
    source = """
        import torch
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision("high")
        print(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)
    """
    assert probe(source, changes=[["no_tf32", ""]]).stdout == "False False\n"


@pytest.mark.parametrize("change", [["exact_rounding", ""], ["replace", "aten.dot.default"]])
def test_a_replaced_operator_gives_the_correctly_rounded_result(probe, change):
    source = "import torch\nprint(torch.tensor([1e8, 1.0, -1e8]).dot(torch.ones(3)).item())\n"
    assert probe(source, changes=[change]).stdout == "1.0\n"


def test_empty_tensors_can_be_zeroed_and_reading_one_is_noticed(probe):
    run = probe(
        """
        import torch
        torch.full((4096,), 7.0)
        written = torch.empty(4096).fill_(1)
        print((torch.empty(4096) + written).sum().item())
        """,
        instrument="trace",
        changes=[["zero_empty", ""]],
    )
    assert run.stdout == "4096.0\n"
    assert [event["place"]["line"] for event in run.events("observed", kind="uninitialised")] == [4]


def test_jitter_moves_floats_by_their_last_bits_and_leaves_integers(probe):
    run = probe(
        "import torch\n(torch.ones(1000) * 3).tolist()\n(torch.arange(3) * 3).tolist()\n", changes=[["jitter", "1"]]
    )
    (_, _, floats), (_, _, integers) = run.results
    assert 0 < max(abs(value - 3) for value in floats) < 3e-6
    assert integers == [0, 3, 6]


@pytest.mark.slow
def test_a_pinned_attention_kernel_stops_only_the_gpus_own_run(probe):
    pytest.importorskip("torch.nn.attention", reason="this torch cannot pin an attention kernel")
    source = """
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel
        tokens = torch.ones(1, 1, 2, 8, dtype=torch.bfloat16)
        @torch.jit.script
        def scripted(x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)
        scripted(tokens)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            print(torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).dtype)
    """
    assert probe(source, side="cpu").stdout == "torch.bfloat16\n"
    assert probe(source, side="gpu", changes=[["float32", ""]]).stdout == "torch.float32\n"
    (seen,) = probe(source, side="gpu", instrument="audit").events("observed", kind="raised")
    assert (seen["operator"], seen["place"]["line"]) == ("aten.scaled_dot_product_attention.default", 9)


@pytest.mark.slow
def test_compiled_code_can_be_told_to_draw_as_eager_code_does(probe):
    pytest.importorskip("torch._inductor", reason="this torch has no torch.compile")
    source = "import torch._inductor.config as config\nprint(config.fallback_random)\n"
    assert probe(source, changes=[["eager_draws", ""]]).stdout == "True\n"
    assert probe(source).stdout == "False\n"


@pytest.mark.slow
def test_every_copy_can_be_made_to_wait_for_its_gpu(probe):
    source = """
        import torch
        waits, x = [], torch.ones(1)
        torch.cuda.synchronize = waits.append
        x.to(torch.float64, non_blocking=True)
        print(len(waits))
        torch.Tensor.is_cuda = True
        for copy in (x.clone().copy_, x.to, lambda x, **how: x.type(torch.float64, **how)):
            waits.clear()
            print(copy(x, non_blocking=True).item(), bool(waits))
    """
    assert probe(source, side="gpu", changes=[["synchronise", ""]]).stdout == "0\n" + "1.0 True\n" * 3
    assert probe(source, side="gpu").stdout == "0\n" + "1.0 False\n" * 3


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(torch.nn.functional, "scaled_dot_product_attention"), reason="this torch has no fused attention"
)
def test_dropout_inside_kernels_can_be_turned_off_and_other_dropout_stays(probe):
    source = """
        import torch
        from torch import nn
        x, attend = torch.rand(1, 9, 8), nn.functional.scaled_dot_product_attention
        layers = [kind(8, 8, 2, dropout=0.5) for kind in (nn.RNN, nn.LSTM, nn.GRU)]
        calls = [lambda: attend(x, x, x, None, 0.5), lambda: attend(x, x, x, dropout_p=0.5)]
        calls += [lambda layer=layer: layer(x)[0] for layer in layers]
        by_its_name_in_graphs = lambda: torch._C._nn.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        calls += [torch.compile(calls[1], backend="eager"), by_its_name_in_graphs]
        print([torch.equal(call(), call()) for call in (*calls, lambda: nn.functional.dropout(x))])
    """
    assert probe(source, changes=[["no_dropout", ""]]).stdout == f"{[True] * 7 + [False]}\n"
    assert probe(source).stdout == f"{[False] * 8}\n"
