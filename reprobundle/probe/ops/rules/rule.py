"""The record of what is known about one operator."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, Callable, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

# Each byte holds two numbers, and torch computes nothing with them.
PACKED_FLOATS = frozenset(getattr(torch, name) for name in dir(torch) if name.startswith("float4_"))
ROUND_STEP = "round_step"


class Kind(enum.Enum):
    """An operator's class, which decides the form of its error bound."""

    NO_COMPUTE = "computes nothing: views, metadata, allocation"
    EXACT = "moves, selects or compares values"
    ELEMENTWISE = "one formula for each element"
    PRODUCTS = "sums of products of its inputs"
    NORMWISE = "accurate relative to a whole matrix or signal"
    GENERAL = "anything else"
    CUSTOM = "not an ATen operator on plain tensors"


class CallLike(Protocol):
    """The part of the audit's `Call` that a rule's functions may read."""

    @property
    def arguments(self) -> dict[str, Any]: ...
    @property
    def outputs(self) -> dict[str, Tensor]: ...
    @property
    def float_inputs(self) -> list[Tensor]: ...
    @property
    def narrowest(self) -> torch.dtype: ...
    @property
    def architecture(self) -> str: ...


class NoReferenceError(Exception):
    """A reference raises this for a form of the call that it cannot compute. The message says why."""


class Reference(NamedTuple):
    """A function that takes the arguments by name and returns the outputs in order, with None for those not judged."""

    function: Callable[..., Any]
    # It is written from the mathematics and shares no kernel with the operator, so it can say which device is wrong.
    is_definition: bool


class Reading(NamedTuple):
    """Another meaning that a backend gives to a call: that of the reference with these `arguments` changed."""

    what: str
    arguments: dict[str, Any]


class Witness(NamedTuple):
    """A second opinion on one element, in plain Python. `source` describes it in a report."""

    source: str
    # Takes the call, an output's name and an index. Returns what belongs there, or None if it cannot tell.
    element: Callable[[CallLike, str, tuple[int, ...]], Any]


class ValidityCheck(NamedTuple):
    """How to judge the outputs that have more than one right answer. `what` names the choice that is left open."""

    what: str
    open_outputs: tuple[int, ...]  # their positions
    # Takes the call, its outputs and the reference's outputs.
    is_valid: Callable[[CallLike, list[Tensor], list[Tensor]], bool]


class Draws(NamedTuple):
    """A random call's values, held against their distribution."""

    values: Tensor
    valid: Tensor  # which of them the distribution can give
    expected: str  # the same, in words
    moments: tuple[float, float] | None = None  # the distribution's mean and standard deviation


@dataclass(frozen=True)
class OperatorRule:
    """The defaults describe an operator of which nothing special is known."""

    # WHAT IT IS
    # If this is None, the class is ELEMENTWISE where torch tags the operator as pointwise, and otherwise GENERAL.
    kind: Kind | None = None
    is_backward: bool = False
    is_attention: bool = False
    is_matmul: bool = False
    # The switch that lets it use TF32. These operators also run on a GPU's matrix units.
    tf32_family: Literal["matmul", "conv", "rnn"] | None = None

    # WHAT IT READS AND WRITES
    # It returns uninitialised memory.
    allocates: bool = False
    # It usually returns a view, but may have to copy.
    may_copy: bool = False
    # It converts values to another dtype, which can be an integer one.
    casts: bool = False
    # It makes or reads a quantised tensor, which only the audit of custom operators takes.
    converts_quantised: bool = False
    reads_shape_only: bool = False
    # It replaces every element of `self` without reading it.
    overwrites_self: bool = False
    # It is a normalisation's forward pass. It updates any `running_*` argument although its schema does not say so,
    # and it returns float32 statistics that must not have been rounded to 16 bits.
    keeps_statistics: bool = False
    # It is a composite that hands its kernel a copy of the running statistics, so a fault can be its own.
    is_mutating_composite: bool = False
    # The outputs, by position or name, that only the same device's backward pass reads. They are not judged.
    workspaces: tuple[str, ...] = ()

    # ITS REFERENCE
    # If this is None, the reference is the operator itself on the CPU.
    reference: Reference | None = None
    # The reference serves its `out=` forms too.
    fills_out: bool = False
    # Its result depends on the limits of its dtype, so the reference must not be widened to float64.
    keeps_dtype: bool = False
    # Takes the call and the widened arguments, and returns those that the reference needs with other values.
    reference_arguments: Callable[[CallLike, dict[str, Any]], dict[str, Any]] | None = None
    witness: Witness | None = None
    # For finite differences of a backward operator: takes the gradient, and returns the missing forward arguments.
    forward_arguments: Callable[[Tensor], dict[str, Any]] | None = None

    # ITS ERROR BOUND
    # IEEE 754 rounds it once, however much its operands cancel.
    rounds_once: bool = False
    # It only changes the dtype within a decomposition, and so adds no rounding error in float64.
    only_converts: bool = False
    # It is exact on real numbers, but takes a square root for complex ones.
    rounds_complex: bool = False
    # It is a series or a fitted polynomial, which no library takes to the last bit.
    is_approximated: bool = False
    # It adds pairwise, so its error does not grow in step with the length.
    adds_pairwise: bool = False
    # It may add one term at a time into memory of the output's dtype.
    accumulates: bool = False
    # A GPU's matrix unit aligns its 8-bit products to the largest, and drops their last bits.
    truncates_terms: bool = False
    # It rounds to a grid. Nudged inputs would jump whole steps, so `inner_error` alone allows for its ties.
    has_steps: bool = False
    # Its reference is not torch's, so every step of it may round.
    runs_users_code: bool = False
    # Its reference takes thousands of small steps, and passes each through its extra argument ROUND_STEP, if given.
    rounds_own_steps: bool = False
    # A step of its reference that does not follow the inputs to float64 has the precision of its own dtype.
    states_dtypes: bool = False
    averages: bool = False
    # The sum of a whole row enters each element, and the sum cannot overflow.
    is_softmax: bool = False
    # It is built in its own dtype, from a phase of up to 4 pi.
    is_window: bool = False
    # A NORMWISE operator whose signals lie along its `dim` argument, and not along the last two dimensions.
    transforms_dims: bool = False
    # Its weights come from float coordinates, whose rounding error grows with the image.
    interpolates: bool = False
    # Each element of its result is one of the input's values.
    takes_nearest: bool = False
    # It is a backward pass that adds into its result in the result's dtype on a GPU too, as any may on the CPU.
    scatters_gradient: bool = False
    # The output that MIOpen may add up in 16 bits, with one matrix product for each image.
    added_by_image: str | None = None
    # On an AMD GPU it takes a variance as the mean square less the squared mean.
    one_pass_variance: bool = False
    # An error that no nudge to the inputs shows. Takes the call and the reference, and gives it by output, in epsilons.
    inner_error: Callable[[CallLike, dict[str, Tensor]], dict[str, Tensor]] | None = None

    # WHAT PYTORCH LEAVES OPEN
    # Takes the call and the number of outputs that have a reference. Returns None if they have one right answer.
    choice: Callable[[CallLike, int], ValidityCheck | None] | None = None
    other_reading: Callable[[CallLike], Reading | None] | None = None
    # It gives no defined result unless its matrix has this property.
    needs_matrix: Literal["invertible", "positive_definite"] | None = None
    # It factorises or inverts a matrix on the way, but its result is defined for a singular one too.
    defined_if_singular: bool = False
    # It squares its inputs. If the squares overflow, it may return anything.
    squares_inputs: bool = False
    # It gives a plain figure of its input, by way of a total that can be far larger.
    is_statistic: bool = False
    # It multiplies many numbers, and can overflow on the way to a result that fits. The inputs are these.
    long_product_of: Literal["factors", "exponents"] | None = None
    # It is a normalisation's backward pass, whose parameter gradients the CPU adds up in the input's dtype.
    sums_parameter_gradients: bool = False
    # PyTorch runs it as a chain of operators in the tensors' own dtype, on every device.
    is_unfused: bool = False

    # NAN AND INFINITY
    # An input of -inf is its ordinary way to say "masked".
    masks_with_infinity: bool = False
    # It is defined to skip or replace NaN.
    handles_nan: bool = False
    # Its integer or boolean result is spoiled by infinity, and not only by NaN.
    meets_infinity: bool = False
    # It is not ELEMENTWISE, but each element of its result comes from the same position in its inputs.
    keeps_positions: bool = False
    # It belongs to the gradient scaler, which overflows on purpose and then skips that step.
    scales_gradients: bool = False

    # RANDOM NUMBERS AND DECISIONS
    # It draws random numbers. Operators that take a generator need not say so.
    draws: bool = False
    # Takes the call, its first output in float64 and that output's eps. Returns None if any values are right.
    distribution: Callable[[CallLike, Tensor, float], Draws | None] | None = None
    # Its range and mean are all that is checked, so the screen may look at its extremes and a sample.
    can_be_sampled: bool = False
    # A function with its signature that draws from the CPU's generator in the order that a CPU run does.
    draw_on_cpu: Callable[..., Any] | None = None
    # It turns floats into a discrete choice. Takes the call, the floats and the choice, and returns how close it was.
    decision_margin: Callable[[CallLike, Tensor, Tensor], Tensor | None] | None = None

    # ON THE SCREEN
    # A faster function with its signature, which the screen uses in place of the reference.
    screen_reference: Callable[..., Any] | None = None
    # Takes the arguments and returns the exact result, without widening a large table first.
    screen_lookup: Callable[[dict[str, Any]], Tensor] | None = None
    # The arguments that hold a matrix product's two factors, which the screen multiplies by another route.
    factors: tuple[str, str] | None = None
    # Its backward pass reads the forward result, `out`, as that was rounded.
    reads_forward_output: bool = False
    # It does the same work on each tensor of its lists.
    over_lists: bool = False
    # How a large call can be cut into pieces. ELEMENTWISE operators can be cut anywhere, and need not say so.
    split: Literal["sequences", "channels", "rows", "not_along_dim"] | None = None

    @property
    def is_convolution(self) -> bool:
        return self.tf32_family == "conv"
