"""RNN, LSTM and GRU, as cuDNN, MIOpen and oneDNN fuse them.

A sequence is held packed: the rows of its first step, then those of its second, with the longer sequences first.
Whatever does not depend on the step before is computed for all rows at once, since a call has hundreds of steps.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from .rule import ROUND_STEP, Kind, OperatorRule
from .table import declare, defines

_RELU, _TANH, _LSTM, _GRU = range(4)  # cuDNN and MIOpen number their modes alike

declare("*rnn*", OperatorRule(tf32_family="rnn"))
declare("_cudnn_init_dropout_state _cudnn_rnn_flatten_weight", OperatorRule(Kind.NO_COMPUTE))
declare(
    "_cudnn_rnn _cudnn_rnn_backward miopen_rnn miopen_rnn_backward mkldnn_rnn_layer mkldnn_rnn_layer_backward",
    OperatorRule(rounds_own_steps=True),
)

# Applied to each value that a kernel may store between two of its steps.
Rounding = Callable[..., Tensor]


def _exactly(values: Tensor, is_approximated: bool = False) -> Tensor:
    return values


def _tanh(values: Tensor, rounded: Rounding) -> Tensor:
    """cuDNN's float32 kernels for small layers lose several bits in their activations."""
    return rounded(values.tanh(), is_approximated=True)


def _lstm_gates(gates: Tensor, rounded: Rounding = _exactly) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    width = gates.shape[-1] // 4
    enter, forget, _, leave = rounded(gates.sigmoid(), is_approximated=True).chunk(4, -1)
    return enter, forget, _tanh(gates.narrow(-1, 2 * width, width), rounded), leave


def _lstm_states(opened: Sequence[Tensor], cell: Tensor, rounded: Rounding = _exactly) -> tuple[Tensor, Tensor]:
    enter, forget, candidate, leave = opened
    cell = rounded(forget * cell + enter * candidate)
    return rounded(leave * _tanh(cell, rounded)), cell


def _gru_gates(
    from_input: Tensor, from_hidden: Tensor, rounded: Rounding = _exactly
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The reset and update gates, the new state, and the old state's part in it."""
    widths = [from_input.shape[-1] // 3 * count for count in (2, 1)]
    (gates_i, new_i), (gates_h, new_h) = (
        from_input.split_with_sizes(widths, -1),
        from_hidden.split_with_sizes(widths, -1),
    )
    reset, update = rounded((gates_i + gates_h).sigmoid(), is_approximated=True).chunk(2, -1)
    return reset, update, _tanh(new_i + reset * new_h, rounded), new_h


def _gru_cell(from_input: Tensor, from_hidden: Tensor, hidden: Tensor, rounded: Rounding = _exactly) -> Tensor:
    _, update, new, _ = _gru_gates(from_input, from_hidden, rounded)
    return rounded(new + update * (hidden - new))


class _Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    projection: Tensor | None


def _named(weights: Sequence[Tensor]) -> _Weights:
    """They come as the two matrices, then the two biases if any, then the projection if any."""
    input_bias, hidden_bias = weights[2:4] if len(weights) >= 4 else (None, None)
    return _Weights(weights[0], weights[1], input_bias, hidden_bias, weights[-1] if len(weights) % 2 else None)


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return rows @ weight.mT if bias is None else torch.addmm(bias, rows, weight.mT)


def _first(state: Tensor, live: int) -> Tensor:
    return state if live == state.shape[0] else state[:live]


def _updated(state: Tensor, live: Tensor) -> Tensor:
    """A sequence that has ended, or has not begun, keeps its state."""
    return live if live.shape[0] == state.shape[0] else torch.cat([live, state[len(live) :]])


class _Direction:
    """One layer's pass over a sequence in one direction. Outside an LSTM, `cell` is carried along and never read."""

    def __init__(
        self,
        mode: int,
        rows: Tensor,
        sizes: list[int],
        states: Sequence[Tensor],
        weights: _Weights,
        reverse: bool,
        rounded: Rounding,
    ) -> None:
        self._rounded = rounded
        self._mode, self._rows, self._sizes, self._weights = mode, rows, sizes, weights
        self._order = range(len(sizes))[:: -1 if reverse else 1]
        self._from_input = rounded(_linear(rows, weights.input, weights.input_bias))
        from_input, (hidden, cell) = self._from_input.split(sizes), states
        steps = {}
        for step in self._order:
            before = _first(hidden, sizes[step]), _first(cell, sizes[step])
            output, new_cell = self._step(from_input[step], *before)
            hidden, cell = _updated(hidden, output), _updated(cell, new_cell)
            steps[step] = output, *before
        outputs, self._hiddens, self._cells = zip(*(steps[step] for step in range(len(sizes))))
        self.output, self.hidden, self.cell = torch.cat(outputs), hidden, cell

    def _step(self, from_input: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        weights, rounded = self._weights, self._rounded
        from_hidden = rounded(_linear(hidden, weights.hidden, weights.hidden_bias))
        # Only the screen works on a GPU. PyTorch's own cells share nothing with the vendors', and take one kernel.
        is_fused = rounded is _exactly and hidden.is_cuda
        if self._mode == _LSTM:
            if is_fused:
                hidden, cell, _ = torch.ops.aten._thnn_fused_lstm_cell.default(from_input, from_hidden, cell)
            else:
                hidden, cell = _lstm_states(_lstm_gates(from_input + from_hidden, rounded), cell, rounded)
            return hidden if weights.projection is None else rounded(hidden @ weights.projection.mT), cell
        if self._mode == _GRU and is_fused:
            return torch.ops.aten._thnn_fused_gru_cell.default(from_input, from_hidden, hidden)[0], cell
        if self._mode == _GRU:
            return _gru_cell(from_input, from_hidden, hidden, rounded), cell
        total = from_input + from_hidden
        return rounded(total.relu()) if self._mode == _RELU else _tanh(total, rounded), cell

    def backward(
        self, grad_output: Tensor, grad_hidden: Tensor | None, grad_cell: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """The gradients of the input, of the two first states, and of the weights."""
        weights, hiddens = self._weights, torch.cat(self._hiddens)
        from_hidden = self._rounded(_linear(hiddens, weights.hidden, weights.hidden_bias))
        grad_hidden = torch.zeros_like(self.hidden) if grad_hidden is None else grad_hidden
        grad_cell = torch.zeros_like(self.cell) if grad_cell is None else grad_cell
        incoming = grad_output.split(self._sizes)
        of_projection: list[Tensor] = []
        if self._mode == _LSTM:
            of_input, grad_hidden, grad_cell, of_projection = self._lstm_backward(
                from_hidden, incoming, grad_hidden, grad_cell
            )
            of_hidden = of_input
        else:
            of_input, of_hidden, grad_hidden = self._hidden_backward(hiddens, from_hidden, incoming, grad_hidden)
        of_biases = [] if weights.input_bias is None else [of_input.sum(0), of_hidden.sum(0)]
        of_weights = [of_input.mT @ self._rows, of_hidden.mT @ hiddens, *of_biases, *of_projection]
        return self._rounded(of_input @ weights.input), grad_hidden, grad_cell, of_weights

    def _hidden_backward(
        self, hiddens: Tensor, from_hidden: Tensor, incoming: Sequence[Tensor], carried: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the gates' two halves, and of the first state, where there is no cell."""
        rounded = self._rounded
        if self._mode == _GRU:
            *gates, new_from_hidden = _gru_gates(self._from_input, from_hidden, rounded)
            workspace = torch.cat([*gates, hiddens, new_from_hidden], -1)
            input_slopes, hidden_slopes, kept = gru_cell_backward(torch.ones_like(hiddens), workspace, False)[:3]
        else:
            slopes = (self.output > 0).to(hiddens.dtype) if self._mode == _RELU else 1 - self.output.square()
            input_slopes, hidden_slopes, kept = slopes, slopes, None
        by_gate = (len(hiddens), -1, hiddens.shape[1])
        input_slopes, hidden_slopes = input_slopes.reshape(by_gate), rounded(hidden_slopes).reshape(by_gate)
        step_slopes, step_kept = hidden_slopes.split(self._sizes), () if kept is None else kept.split(self._sizes)
        totals = list(incoming)
        for step in reversed(self._order):
            totals[step] = total = rounded(incoming[step] + _first(carried, self._sizes[step]))
            through_gates = rounded((step_slopes[step] * total[:, None]).flatten(1) @ self._weights.hidden)
            carried = _updated(carried, through_gates.addcmul(total, step_kept[step]) if step_kept else through_gates)
        every = torch.cat(totals)[:, None]
        return rounded(input_slopes * every).flatten(1), rounded(hidden_slopes * every).flatten(1), carried

    def _lstm_backward(
        self, from_hidden: Tensor, incoming: Sequence[Tensor], carried: Tensor, carried_cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """The gradients of the gates, of the two first states, and of the projection if any."""
        cells, projection, rounded = torch.cat(self._cells), self._weights.projection, self._rounded
        enter, forget, candidate, leave = opened = _lstm_gates(self._from_input + from_hidden, rounded)
        unprojected, new_cells = _lstm_states(opened, cells, rounded)
        squashed = _tanh(new_cells, rounded)
        of_cell = (candidate * enter * (1 - enter), cells * forget * (1 - forget), enter * (1 - candidate.square()))
        slopes = torch.cat([*of_cell, squashed * leave * (1 - leave)], -1).split(self._sizes)
        into_cell, kept = (leave * (1 - squashed.square())).split(self._sizes), forget.split(self._sizes)
        totals, gates = list(incoming), list(incoming)
        for step in reversed(self._order):
            totals[step] = rounded(incoming[step] + _first(carried, self._sizes[step]))
            total = totals[step] if projection is None else rounded(totals[step] @ projection)
            total_cell = rounded(_first(carried_cell, self._sizes[step]).addcmul(total, into_cell[step]))
            gates[step] = rounded(slopes[step] * torch.cat([total_cell, total_cell, total_cell, total], -1))
            carried = _updated(carried, rounded(gates[step] @ self._weights.hidden))
            carried_cell = _updated(carried_cell, total_cell * kept[step])
        of_projection = [] if projection is None else [torch.cat(totals).mT @ unprojected]
        return torch.cat(gates), carried, carried_cell, of_projection


def _packed(sequence: Tensor, arguments: dict[str, Any]) -> Tensor:
    return sequence if arguments["batch_sizes"] else sequence.transpose(0, int(arguments["batch_first"])).flatten(0, 1)


def _unpacked(rows: Tensor, arguments: dict[str, Any]) -> Tensor:
    if arguments["batch_sizes"]:
        return rows
    return rows.unflatten(0, (-1, arguments["hx"].shape[1])).transpose(0, int(arguments["batch_first"]))


def _layers(arguments: dict[str, Any]) -> tuple[Tensor, list[list[_Direction]]]:
    """The last layer's rows, and the directions of each layer."""
    mode, hx, each = arguments["mode"], arguments["hx"], arguments["weight_stride0"]
    cx = arguments["cx"] if mode == _LSTM and arguments["cx"] is not None else hx
    rows, width = _packed(arguments["input"], arguments), 2 if arguments["bidirectional"] else 1
    sizes = list(arguments["batch_sizes"]) or [hx.shape[1]] * (len(rows) // hx.shape[1])
    weights = [_named(arguments["weight"][slot * each : (slot + 1) * each]) for slot in range(len(hx))]
    layers, rounded = [], arguments.get(ROUND_STEP, _exactly)
    for first in range(0, len(hx), width):
        slots = range(first, first + width)
        layers.append([_Direction(mode, rows, sizes, (hx[n], cx[n]), weights[n], n > first, rounded) for n in slots])
        rows = torch.cat([direction.output for direction in layers[-1]], -1)
    return rows, layers


@defines("_cudnn_rnn", "miopen_rnn")
def stack(**arguments: Any) -> Any:
    rows, layers = _layers(arguments)
    hidden, cell = (torch.stack(ends) for ends in zip(*((each.hidden, each.cell) for one in layers for each in one)))
    return _unpacked(rows, arguments), hidden, cell if arguments["mode"] == _LSTM else None


@defines("_cudnn_rnn_backward", "miopen_rnn_backward")
def stack_backward(grad_output: Tensor | None, grad_hy: Any, grad_cy: Any, **arguments: Any) -> Any:
    rows, layers = _layers(arguments)
    is_lstm = arguments["mode"] == _LSTM
    grad = torch.zeros_like(rows) if grad_output is None else _packed(grad_output, arguments)
    found: list[tuple[Tensor, Tensor, Tensor, list[Tensor]]] = []
    for number, directions in reversed(list(enumerate(layers))):
        slots = range(number * len(directions), (number + 1) * len(directions))
        ends = [(_slot(grad_hy, n), _slot(grad_cy if is_lstm else None, n)) for n in slots]
        grads = [each.backward(part, *end) for each, part, end in zip(directions, grad.chunk(len(slots), -1), ends)]
        grad, found = sum((each[0] for each in grads[1:]), grads[0][0]), grads + found
    _, of_hidden, of_cell, of_weights = zip(*found)
    weights = [tensor for each in of_weights for tensor in each]
    return _unpacked(grad, arguments), torch.stack(of_hidden), torch.stack(of_cell) if is_lstm else None, weights


def _slot(states: Tensor | None, number: int) -> Tensor | None:
    return None if states is None else states[number]


def _lstm_layer(input: Tensor, weights: list[Tensor], states: Sequence[Tensor], rest: dict[str, Any]) -> _Direction:
    named, sizes = _named(weights if rest["has_biases"] else weights[:2]), [input.shape[1]] * len(input)
    rows = [state.reshape(-1, state.shape[-1]) for state in states]
    return _Direction(_LSTM, input.flatten(0, 1), sizes, rows, named, rest["reverse"], rest.get(ROUND_STEP, _exactly))


@defines("mkldnn_rnn_layer")
def layer(input: Tensor, hx_: Tensor, cx_: Tensor, **rest: Any) -> Any:
    done = _lstm_layer(input, [rest[f"weight{number}"] for number in range(4)], (hx_, cx_), rest)
    return done.output.unflatten(0, input.shape[:2]), done.hidden.reshape(hx_.shape), done.cell.reshape(cx_.shape)


@defines("mkldnn_rnn_layer_backward")
def layer_backward(input: Tensor, hx_: Tensor, cx_tmp: Tensor, grad_output: Tensor | None, **rest: Any) -> Any:
    done = _lstm_layer(input, [rest[f"weight{number}"] for number in range(1, 5)], (hx_, cx_tmp), rest)
    grad = torch.zeros_like(done.output) if grad_output is None else grad_output.flatten(0, 1)
    ends = [None if rest[name] is None else rest[name].reshape(done.cell.shape) for name in ("grad_hy", "grad_cy")]
    of_input, of_hidden, of_cell, of_weights = done.backward(grad, *ends)
    padded = [*of_weights, None, None][:4]
    return of_input.reshape(input.shape), *padded, of_hidden.reshape(hx_.shape), of_cell.reshape(cx_tmp.shape)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@defines("_thnn_fused_lstm_cell")
def lstm_cell(input_gates: Tensor, hidden_gates: Tensor, cx: Tensor, input_bias: Any, hidden_bias: Any) -> Any:
    opened = _lstm_gates(_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias))
    return (*_lstm_states(opened, cx), torch.cat(opened, -1))


@defines("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(grad_hy: Any, grad_cy: Any, cx: Tensor, cy: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    enter, forget, candidate, leave = workspace.chunk(4, -1)
    grad_hidden = torch.zeros_like(cy) if grad_hy is None else grad_hy
    grad_cell = _biased(grad_hidden * leave * (1 - cy.tanh().square()), grad_cy)
    parts = (
        grad_cell * candidate * enter * (1 - enter),
        grad_cell * cx * forget * (1 - forget),
        grad_cell * enter * (1 - candidate.square()),
        grad_hidden * cy.tanh() * leave * (1 - leave),
    )
    grad_gates = torch.cat(parts, -1)
    return grad_gates, grad_cell * forget, grad_gates.sum(0) if has_bias else None


@defines("_thnn_fused_gru_cell")
def gru_cell(input_gates: Tensor, hidden_gates: Tensor, hx: Tensor, input_bias: Any, hidden_bias: Any) -> Any:
    return (_gru_cell(_biased(input_gates, input_bias), _biased(hidden_gates, hidden_bias), hx),)


@defines("_thnn_fused_gru_cell_backward")
def gru_cell_backward(grad_hy: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    reset, update, new, hidden, new_from_hidden = workspace.chunk(5, -1)
    grad_new = grad_hy * (1 - update) * (1 - new.square())
    grad_reset = grad_new * new_from_hidden * reset * (1 - reset)
    grad_update = grad_hy * (hidden - new) * update * (1 - update)
    sides = [torch.cat([grad_reset, grad_update, last], -1) for last in (grad_new, grad_new * reset)]
    return (*sides, grad_hy * update, *(side.sum(0) if has_bias else None for side in sides))
