"""What the first part of an operator's name, as in `aten.mm.default` or `triton.total_kernel`, says of it."""


def is_of_torch(operator: str) -> bool:
    """Then any machine's torch can call it, with none of the reporter's code."""
    return operator.startswith(("aten.", "prims."))


def is_launch(operator: str) -> bool:
    return operator.startswith("triton.")


def is_holder(operator: str) -> bool:
    return operator.startswith(("module.", "function."))


def is_higher_order(operator: str) -> bool:
    return operator.startswith("higher_order.")
