"""The written definitions of the fused RNNs, held to torch.nn's own layers in float64."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from reprobundle.probe.ops.rules import recurrent

KINDS = {
    "relu": (0, nn.RNN, {"nonlinearity": "relu"}),
    "tanh": (1, nn.RNN, {}),
    "lstm": (2, nn.LSTM, {}),
    "projected": (2, nn.LSTM, {"proj_size": 2}),
    "gru": (3, nn.GRU, {}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("layout", "bias", "directions"), [("time first", True, 1), ("batch first", False, 2), ("packed", True, 2)]
)
def test_a_stack_and_its_gradients_are_those_of_torch_nn(kind, layout, bias, directions):
    torch.manual_seed(0)
    mode, make, options = KINDS[kind]
    sizes, batch_first = [3, 3, 2, 1, 1] if layout == "packed" else [], layout == "batch first"
    layer = make(4, 5, 2, bias=bias, bidirectional=directions == 2, batch_first=batch_first, **options).double()
    shapes = (10, 4) if sizes else (3, 6, 4) if batch_first else (6, 3, 4)
    x, hx, cx = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in (shapes, (2 * directions, 3, options.get("proj_size", 5)), (2 * directions, 3, 5))
    )
    states = [hx, cx] if mode == 2 else [hx]
    output, ends = layer(PackedSequence(x, torch.tensor(sizes)) if sizes else x, tuple(states) if mode == 2 else hx)
    outputs = [output[0] if sizes else output, *(ends if mode == 2 else [ends])]
    incoming = [torch.randn_like(each) for each in outputs]
    weights = list(layer.parameters())
    gradients = torch.autograd.grad(outputs, [x, *states, *weights], incoming)

    arguments = {
        **{"input": x, "hx": hx, "cx": cx if mode == 2 else None, "mode": mode, "batch_sizes": sizes},
        **{"weight": weights, "weight_stride0": len(weights) // len(hx)},
        **{"batch_first": batch_first, "bidirectional": directions == 2},
    }
    with torch.no_grad():
        forward = recurrent.stack(**arguments)
        *of_inputs, of_weights = recurrent.stack_backward(*[*incoming, None][:3], **arguments)
    found = [each for each in (*forward, *of_inputs, *of_weights) if each is not None]
    torch.testing.assert_close(found, [*outputs, *gradients], rtol=1e-12, atol=1e-12)
