"""A machine and the software on it."""

from typing import Annotated, Literal

from reprobundle.bundle.model.base import Count, Record, about, matching

Backend = Literal["cpu", "cuda", "rocm"]
PackageName = Annotated[str, matching(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")]
Version = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9.+!_-]*")]


class System(Record, frozen=True):
    """The operating system and processor."""

    name: Annotated[str, about("Linux, Darwin or Windows.")]
    kernel: Annotated[str, about("The kernel's release.")]
    distribution: Annotated[str | None, about("The distribution's full name, or null if unknown.")]
    machine: Annotated[str, about("The processor's architecture, such as x86_64.")]
    processor: Annotated[str | None, about("The processor's model, or null if unknown.")]


class TorchBuild(Record, frozen=True):
    """The torch that the script imports."""

    version: Annotated[Version, about("torch.__version__, with its local tag.")]
    backend: Annotated[Backend, about("The kind of GPU that it was built for, or cpu for none.")]
    cuda: Annotated[str | None, about("torch.version.cuda.")]
    hip: Annotated[str | None, about("torch.version.hip, which is not the ROCm version.")]
    rocm: Annotated[str | None, about("torch.version.rocm, which older builds lack.")]
    commit: Annotated[str | None, about("The commit that it was built from.")]
    architectures: Annotated[list[str], about("The chips that it has kernels for. Empty where no GPU is usable.")]


class Gpu(Record, frozen=True):
    """A GPU that torch can use."""

    name: Annotated[str, about("The marketing name.")]
    architecture: Annotated[str, about("Such as gfx90a or sm_90.")]
    memory_bytes: Annotated[Count, about("Its total memory.")]


class Package(Record, frozen=True):
    """One line of the pip freeze."""

    name: Annotated[PackageName, about("The distribution's name.")]
    version: Annotated[Version, about("Its version, with any local tag.")]
    origin: Annotated[
        Literal["index", "file", "url", "vcs", "folder", "editable"], about("Where the installer took it from.")
    ]
    needed: Annotated[bool, about("Whether the script imported it, or a package that it imported requires it.")]


class Environment(Record, frozen=True):
    """The machine and software that a script ran on."""

    python: Annotated[Annotated[str, matching(r"\d+\.\d+\.\d+")], about("The Python version.")]
    system: Annotated[System, about("The operating system and processor.")]
    torch: Annotated[TorchBuild, about("The torch build.")]
    rocm_version: Annotated[str | None, about("The ROCm release that torch runs on, or null for other builds.")]
    gpus: Annotated[list[Gpu], about("The GPUs that torch can use, in its order.")]
    packages: Annotated[list[Package], about("Every installed distribution.")]
    variables: Annotated[dict[str, str], about("The variables set that change numerics, kernel or device choice.")]
