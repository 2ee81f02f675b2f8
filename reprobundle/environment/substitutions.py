"""What differs between the reporter's environment and the one that a replay ran in."""

from packaging.utils import canonicalize_name

from reprobundle.bundle.model.environment import Environment
from reprobundle.bundle.model.verdict import Substitution
from reprobundle.environment.variables import replayed

# torch brings these, so another torch's line already accounts for them.
_COMES_WITH_TORCH = ("nvidia-", "cuda-", "triton", "pytorch-triton", "rocm", "amd-torch-")


def substitutions(recorded: Environment, here: Environment) -> list[Substitution]:
    pairs = {
        "torch": (recorded.torch.version, here.torch.version),
        "python": (recorded.python, here.python),
        "gpu": (describe_gpu(recorded), describe_gpu(here)),
        "rocm": (recorded.rocm_version or "none", here.rocm_version or "none"),
        "os": (recorded.system.distribution or recorded.system.name, here.system.distribution or here.system.name),
    }
    installed = {canonicalize_name(package.name): package.version for package in here.packages}
    for package in recorded.packages:
        name = canonicalize_name(package.name)
        with_torch = recorded.torch.version != here.torch.version and name.startswith(_COMES_WITH_TORCH)
        if package.needed and name != "torch" and not with_torch:
            pairs[package.name] = (package.version, installed.get(name, "not installed"))
    for variable in sorted(recorded.variables.keys() - replayed(recorded.variables).keys()):
        pairs[variable] = (recorded.variables[variable], here.variables.get(variable, "unset"))
    return [Substitution(what, *pair) for what, pair in pairs.items() if pair[0] != pair[1]]


def describe_gpu(environment: Environment) -> str:
    return f"{environment.gpus[0].name} ({environment.gpus[0].architecture})" if environment.gpus else "none"
