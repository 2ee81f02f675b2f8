"""What is known of each operator, with one file for each family. docs/audit.md shows how to add to it."""

# Importing a family adds its rules to the table.
from . import (  # noqa: F401
    attention,
    convolution,
    draws,
    elementwise,
    embedding,
    general,
    indexing,
    linalg,
    losses,
    movement,
    normalisation,
    optimizers,
    ordering,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    resampling,
    scaled_products,
)
from .table import rule_for

__all__ = ["rule_for"]
