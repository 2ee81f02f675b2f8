"""Linear algebra and FFTs. A factorisation is right if its factors multiply back to the matrix."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from ..tensors import same_values, widen
from .rule import CallLike, Kind, OperatorRule, ValidityCheck
from .table import declare

_RESIDUAL_ULPS = 64
# GPUs find singular values and eigenvalues by Jacobi rotations, whose error grows in step with the order. For each
# unit of it, an H100 loses up to 3.2 eps in the values and 7.3 in the product of the factors.
_JACOBI_ULPS, _JACOBI_RESIDUAL_ULPS = 8, 16
_VECTORS = "the signs and the basis of its vectors"
_PIVOTS = "the choice among equally good pivots"

declare("_fft_*", OperatorRule(Kind.NORMWISE, transforms_dims=True))
declare("*_window", OperatorRule(is_window=True))

declare("linalg_* _linalg_*", OperatorRule(tf32_family="matmul"))
declare(
    "linalg_* _linalg_* cholesky* lu_* _cholesky_solve_helper geqrf ormqr triangular_solve",
    OperatorRule(Kind.NORMWISE),
    unless="linalg_cross linalg_vector_norm",
)
declare("_linalg_check_errors", OperatorRule(Kind.NO_COMPUTE))
declare("linalg_matrix_exp", OperatorRule(long_product_of="exponents"))

declare("linalg_cholesky linalg_cholesky_ex", OperatorRule(needs_matrix="positive_definite"))
declare(
    """
    _cholesky_solve_helper _linalg_det _linalg_slogdet _linalg_solve_ex cholesky cholesky_inverse cholesky_solve
    linalg_det linalg_inv linalg_inv_ex linalg_ldl_factor linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq
    linalg_lu_factor linalg_lu_factor_ex linalg_lu_solve linalg_pinv linalg_slogdet linalg_solve linalg_solve_ex
    linalg_solve_triangular linalg_tensorinv linalg_tensorsolve lu_solve triangular_solve
    """,
    OperatorRule(needs_matrix="invertible"),
)
declare("linalg_pinv", OperatorRule(defined_if_singular=True))
declare(
    "_linalg_det",
    OperatorRule(defined_if_singular=True, long_product_of="factors", workspaces=("1", "2", "LU", "pivots")),
)
declare("_linalg_slogdet", OperatorRule(workspaces=("2", "3", "LU", "pivots")))
declare("_linalg_solve_ex", OperatorRule(workspaces=("1", "2", "LU", "pivots")))


def rank_threshold(call: CallLike, matrix: Tensor) -> float:
    """A singular value below this share of the largest counts as zero."""
    given = call.arguments.get("rcond")
    return torch.finfo(matrix.dtype).eps * max(matrix.shape[-2:]) if given is None else given


def _least_norm(call: CallLike, wide: dict[str, Any]) -> dict[str, Any]:
    """Keep to the rank that the call's own dtype can tell. Of the drivers that find it, gelsd is the surest."""
    if wide["driver"] == "gels" or wide["self"].device.type != "cpu":
        return {}
    return {"rcond": rank_threshold(call, call.arguments["self"]), "driver": "gelsd"}


declare(
    "linalg_lstsq",
    OperatorRule(reference_arguments=_least_norm, workspaces=("1", "2", "3", "residuals", "rank", "singular_values")),
)


def _rotations(call: CallLike) -> int:
    """The order of the matrix, where Jacobi's method may have been used."""
    return 0 if call.architecture == "cpu" else min(call.float_inputs[0].shape[-2:])


def _jacobi_error(call: CallLike, reference: dict[str, Tensor]) -> dict[str, Tensor]:
    batch, ulps = call.float_inputs[0].dim() - 2, _JACOBI_ULPS * _rotations(call)
    sizes = {name: each.abs().nan_to_num(0, 0) for name, each in reference.items() if each.numel()}
    return {name: ulps * each.amax(list(range(batch, each.dim())), keepdim=True) for name, each in sizes.items()}


declare("_linalg_eigh _linalg_svd linalg_pinv", OperatorRule(inner_error=_jacobi_error))


def _near(call: CallLike, product: Tensor, target: Tensor, order: int = 0) -> bool:
    """Backward stability: the factors multiply to within a few roundings of each matrix. `order` is of rotations."""
    if not target.numel():
        return True
    ulps = max(_RESIDUAL_ULPS * max(target.shape[-2:]) ** 0.5, _JACOBI_RESIDUAL_ULPS * order)
    allowed = ulps * torch.finfo(call.narrowest).eps
    return bool((torch.linalg.matrix_norm(product - target) <= allowed * torch.linalg.matrix_norm(target)).all())


def _orthonormal(call: CallLike, columns: Tensor, order: int = 0) -> bool:
    gram = columns.mH @ columns
    return _near(call, gram, torch.eye(gram.shape[-1], dtype=gram.dtype).expand_as(gram), order)


def _eigh(call: CallLike, matrix: Tensor, values: Tensor, vectors: Tensor) -> bool:
    half = matrix.tril(-1) if call.arguments["UPLO"].upper() == "L" else matrix.triu(1)
    whole = half + half.mH + matrix.diagonal(dim1=-2, dim2=-1).real.diag_embed()
    product, order = vectors * values.unsqueeze(-2) @ vectors.mH, _rotations(call)
    return _orthonormal(call, vectors, order) and _near(call, product, whole, order)


def _eig(call: CallLike, matrix: Tensor, values: Tensor, vectors: Tensor) -> bool:
    residual = matrix.to(vectors.dtype) @ vectors - vectors * values.unsqueeze(-2)
    unit = bool(((torch.linalg.vector_norm(vectors, dim=-2) - 1).abs() < 1e-3).all())
    return unit and _near(call, matrix + residual, matrix)


def _same_spectrum(call: CallLike, outputs: list[Tensor], reference: list[Tensor]) -> bool:
    """Each value is an eigenvalue of a matrix within rounding of this one, and together they have its trace."""
    matrix, values = call.arguments["self"].to(torch.complex128), outputs[0].to(torch.complex128)
    if not values.numel():
        return True
    order = matrix.shape[-1]
    allowed = _RESIDUAL_ULPS * torch.finfo(call.narrowest).eps * order * torch.linalg.matrix_norm(matrix)
    distances = [
        torch.linalg.svdvals(matrix - value[..., None, None] * torch.eye(order))[..., -1] for value in values.unbind(-1)
    ]
    distances.append((values.sum(-1) - reference[0].sum(-1)).abs())
    return all(bool((distance <= allowed).all()) for distance in distances)


def _svd(call: CallLike, matrix: Tensor, left: Tensor, values: Tensor, right: Tensor) -> bool:
    rank, order = values.shape[-1], _rotations(call)
    product = left[..., :rank] * values.unsqueeze(-2) @ right[..., :rank, :]
    is_orthonormal = _orthonormal(call, left, order) and _orthonormal(call, right.mH, order)
    return is_orthonormal and _near(call, product, matrix, order)


def _qr(call: CallLike, matrix: Tensor, q: Tensor, r: Tensor) -> bool:
    if call.arguments.get("mode") == "r":
        return same_values(r, r.triu()) and _near(call, r.mH @ r, matrix.mH @ matrix)
    return same_values(r, r.triu()) and _orthonormal(call, q) and _near(call, q @ r, matrix)


def _geqrf(call: CallLike, matrix: Tensor, packed: Tensor, scales: Tensor) -> bool:
    rank = scales.shape[-1]
    return _qr(call, matrix, torch.linalg.householder_product(packed[..., :rank], scales), packed[..., :rank, :].triu())


def _lu(call: CallLike, matrix: Tensor, permutation: Tensor, lower: Tensor, upper: Tensor) -> bool:
    return _near(call, permutation @ lower @ upper, matrix)


def _lu_factor(call: CallLike, matrix: Tensor, packed: Tensor, pivots: Tensor, info: Tensor) -> bool:
    return _lu(call, matrix, *torch.lu_unpack(packed, pivots))


def _ldl_factor(call: CallLike, matrix: Tensor, packed: Tensor, pivots: Tensor, info: Tensor) -> bool:
    if bool(((pivots == 0) | (pivots.abs() > matrix.shape[-1])).any()):
        return bool(info.any())  # LAPACK would follow such a pivot out of bounds
    hermitian = call.arguments["hermitian"]
    whole = matrix.tril() + (matrix.tril(-1).mH if hermitian else matrix.tril(-1).mT)
    solution = torch.linalg.ldl_solve(packed, pivots, whole, hermitian=hermitian)
    return bool(info.any()) or _near(call, whole @ solution, whole)


def _factorises(
    check: Callable[..., bool], what: str, open_outputs: tuple[int, ...]
) -> Callable[[CallLike, int], ValidityCheck | None]:
    """`check` takes the call, then its matrix and each of its outputs in float64."""

    def is_valid(call: CallLike, outputs: list[Tensor], reference: list[Tensor]) -> bool:
        matrix = next(iter(call.arguments.values()))
        return check(call, widen(matrix), *map(widen, outputs))

    # Without its vectors, a factorisation has one right answer.
    return lambda call, judged: ValidityCheck(what, open_outputs, is_valid) if judged == len(call.outputs) else None


def _eigenvalue_choice(call: CallLike, judged: int) -> ValidityCheck | None:
    if judged == 1:
        return ValidityCheck("the order of eigenvalues", (0,), _same_spectrum)
    return _factorises(_eig, "the order and phase of eigenvectors", (0, 1))(call, judged)


declare("_linalg_eigvals linalg_eig linalg_eigvals", OperatorRule(choice=_eigenvalue_choice))
declare("_linalg_eigh", OperatorRule(choice=_factorises(_eigh, _VECTORS, (1,))))
declare("_linalg_svd", OperatorRule(choice=_factorises(_svd, _VECTORS, (0, 2))))
declare("linalg_qr", OperatorRule(choice=_factorises(_qr, _VECTORS, (0, 1))))
declare("geqrf", OperatorRule(choice=_factorises(_geqrf, _VECTORS, (0, 1))))
declare("linalg_lu", OperatorRule(choice=_factorises(_lu, _PIVOTS, (0, 1, 2))))
declare("linalg_lu_factor_ex", OperatorRule(choice=_factorises(_lu_factor, _PIVOTS, (0, 1, 2))))
declare("linalg_ldl_factor_ex", OperatorRule(choice=_factorises(_ldl_factor, _PIVOTS, (0, 1, 2))))
