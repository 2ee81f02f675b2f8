"""What a GPU graph captured is run afresh. On the CPU a capture also computes, which the tests undo."""

import sys

import pytest
import torch

from reprobundle.probe.kernels.graphs.block import body_of_with
from reprobundle.probe.kernels.graphs.tape import Tape
from reprobundle.probe.recording.ledger import CallSite

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 2), reason="no factory works in inference mode under a mode")


def new_tape():
    return Tape(lambda name, arguments: CallSite(name, "gpu", dict, arguments), lambda tensor: tensor.dim() > 0)


def test_a_tape_reads_and_writes_the_captured_tensors():
    x, total = torch.zeros(2, 3), torch.zeros(3)
    with new_tape() as tape:
        doubled = (x * 2).t_()
        out = doubled.reshape(-1).cumsum(0)
        total.add_(doubled.sum(1))
    for step in (1, 2):
        x.copy_(torch.arange(6.0).view(2, 3))
        tape.play()
        assert torch.equal(out, (x * 2).T.reshape(-1).cumsum(0))
        assert torch.equal(total, step * 2 * x.sum(0))


def test_a_scalar_on_the_host_stays_as_it_was_captured():
    x, scale = torch.ones(2), torch.tensor(2.0)
    with new_tape() as tape:
        out = x * scale
    scale.fill_(5)
    tape.play()
    assert out.tolist() == [2, 2]


def test_a_captured_backward_pass_fills_the_same_gradient():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    with new_tape() as tape:
        (x * weight).backward(torch.ones(3))
    x.fill_(4)
    tape.play()
    assert weight.grad.tolist() == [4, 4, 4]


def test_two_tapes_show_the_call_that_python_gave_another_value():
    table, tapes = torch.randn(4, 2), []
    for position in (1, 1, 3):
        with new_tape() as tape:
            (table + 1).sum() * table[position]
        tapes.append(tape)
    assert tapes[0].is_like(tapes[2])
    assert tapes[0].first_given_otherwise(tapes[1]) is None
    assert tapes[0].first_given_otherwise(tapes[2]).operator == "aten.select.int"


class graph:
    def __enter__(self):
        self.body = body_of_with(sys._getframe(1))
        return self

    def __exit__(self, *error):
        pass


def test_a_body_runs_again_with_todays_values_and_assigns_nothing():
    seen, position, total = [], 0, 10
    with graph() as captured, torch.no_grad():
        total = total + position
        seen.append((total, torch.is_grad_enabled()))
    position = 5
    captured.body()
    captured.body()
    assert seen == [(10, False), (15, False), (15, False)] and total == 10


def test_a_body_that_returns_cannot_run_again():
    def capture():
        with graph() as captured:
            return captured

    assert capture().body is None
