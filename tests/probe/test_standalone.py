import math
import subprocess
import sys
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

from reprobundle.probe.minimize.standalone import script, source_of, tensor_lines

SCALE, LOWEST, SIZES = 0.5, float("-inf"), (2, 3)
WEIGHT = torch.ones(2)


def halved(x):
    return x * SCALE


other_name = halved


@torch.no_grad()
def activation(x, floor=LOWEST):
    return F.relu(other_name(x)).clamp(min=floor).reshape(SIZES) + math.floor(Fraction(3, 2))


def weighted(x):
    return x * WEIGHT


def run(text):
    names = {"torch": torch, "device": "cpu"}
    exec(text, names)
    return names


def test_a_function_comes_with_all_that_it_uses():
    x = torch.arange(-2.0, 4.0)
    assert torch.equal(run(source_of(activation))["activation"](x), activation(x))


def test_a_closure_keeps_its_values():
    offset = 3

    def shifted(x):
        return x + offset

    assert run(source_of(shifted))["shifted"](1) == 4


@pytest.mark.parametrize("function", [weighted, lambda x: x, torch.relu])
def test_what_cannot_be_written_gives_none(function):
    assert source_of(function) is None


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32, torch.bool, torch.complex64])
@pytest.mark.parametrize("rows", [2, 40])
def test_exact_tensors_keep_values_layouts_and_overlaps(dtype, rows):
    whole = (torch.randn(rows, 6, dtype=torch.float64) * 3).floor().div(1.7).to(dtype)
    named = {"left": whole[:, :3], "right": whole[:, 3:].T, "alone": whole.clone()[1:], "none": whole.clone()[:0]}
    built = run("\n".join(tensor_lines(named, exact=True)))
    for name, tensor in named.items():
        assert built[name].dtype == dtype and torch.equal(built[name], tensor)
    assert built["right"].stride() == (1, 6)
    assert built["right"].data_ptr() - built["left"].data_ptr() == 3 * whole.element_size()


def test_large_tensors_are_drawn_and_indices_stay_in_range():
    named = {"x": torch.rand(300, 300) + 2, "index": torch.randint(5, 5000, (90_000,))}
    assert tensor_lines(named, exact=True) is None
    built = run("\n".join(tensor_lines(named, exact=False)))
    assert built["x"].min() >= 2 and built["x"].shape == (300, 300)
    assert built["index"].min() >= 5 and built["index"].max() < 5000


def test_a_script_that_raises_does_not_claim_the_bug():
    assert subprocess.run([sys.executable, "-c", script("raise ValueError")], capture_output=True).returncode == 125
