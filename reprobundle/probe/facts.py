"""Describe the interpreter, its torch and its packages. Runs in a process of its own, since it starts the GPU."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import re
from pathlib import Path
from typing import Any

from .log import Log


def describe(log: Log) -> None:
    log.emit("machine", python=".".join(platform.python_version_tuple()).rstrip("+"), system=_system())
    for distribution in importlib.metadata.distributions():
        if distribution.metadata and distribution.metadata["Name"] and distribution.version:
            log.emit("installed", distribution=_distribution(distribution))
    try:
        import torch
    except Exception as error:
        log.emit("raised", error=type(error).__name__, message=str(error), place=None)
        return
    usable = torch.cuda.is_available()
    hip = getattr(torch.version, "hip", None)
    build = {
        "version": str(torch.__version__),
        "backend": "rocm" if hip else "cuda" if torch.version.cuda else "cpu",
        "cuda": torch.version.cuda,
        "hip": hip,
        "rocm": getattr(torch.version, "rocm", None),
        "commit": torch.version.git_version,
        "architectures": torch.cuda.get_arch_list() if usable else [],
    }
    devices = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count() if usable else 0)]
    gpus = [{"name": gpu.name, "architecture": architecture(gpu), "memory_bytes": gpu.total_memory} for gpu in devices]
    log.emit("torch", build=build, gpus=gpus)


def architecture(properties: Any) -> str:
    import torch

    if not getattr(torch.version, "hip", None):
        return f"sm_{properties.major}{properties.minor}"
    # Old ROCm builds give no name, only the first digits.
    return getattr(properties, "gcnArchName", f"gfx{properties.major}{properties.minor}x").partition(":")[0]


def _system() -> dict[str, Any]:
    return {
        "name": platform.system(),
        "kernel": platform.release(),
        "distribution": _field("/etc/os-release", r'^PRETTY_NAME="?([^"\n]+)'),
        "machine": platform.machine(),
        "processor": _field("/proc/cpuinfo", r"^model name\s*: (.+)"),
    }


def _field(path: str, pattern: str) -> str | None:
    found = re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE) if Path(path).exists() else None
    return found.group(1) if found else None


def _distribution(distribution: importlib.metadata.Distribution) -> dict[str, Any]:
    paths = [line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines()]
    modules = {re.split(r"[/.]", path)[0] for path in paths if path.endswith((".py", ".so"))}
    return {
        "name": distribution.metadata["Name"],
        "version": distribution.version,
        "origin": _origin(json.loads(distribution.read_text("direct_url.json") or "{}")),
        "modules": sorted({*modules, *(distribution.read_text("top_level.txt") or "").split()} - {""}),
        "requires": distribution.requires or [],
    }


def _origin(direct_url: dict[str, Any]) -> str:
    if "dir_info" in direct_url:
        return "editable" if direct_url["dir_info"].get("editable") else "folder"
    if "vcs_info" in direct_url:
        return "vcs"
    if "url" in direct_url:
        return "file" if direct_url["url"].startswith("file:") else "url"
    return "index"
