"""Read the report of `python -m torch.utils.collect_env`, or whatever part of it was kept."""

import re
from dataclasses import dataclass

from reprobundle.bundle.model.environment import Gpu, System
from reprobundle.environment import variables
from reprobundle.importing.listing import UNKNOWN

_NO_VALUE = ("", "N/A", "None", "Could not collect")
_GPU = re.compile(r"(?P<name>.+?)(?: ?\((?P<chip>gfx\w+)(?::(?P<features>[^)]*))?\)|NoGCNArchNameOnOldPyTorch)?")


@dataclass(frozen=True, kw_only=True)
class Report:
    """None is what the text does not say."""

    torch: str | None
    hip: str | None
    cuda: str | None
    cpu_only: bool
    python: str | None
    system: System
    gpus: list[Gpu]
    variables: dict[str, str]


def parse_report(lines: list[str]) -> Report:
    fields: dict[str, str] = {}
    for line in lines:
        label, colon, value = line.partition(":")
        if colon:
            fields.setdefault(label.strip().lower(), value.strip())

    def field(*labels: str, shape: str = ".+") -> str | None:
        values = (fields[label] for label in labels if fields.get(label, "") not in _NO_VALUE)
        return next((found[0] for value in values if (found := re.match(shape, value, re.ASCII))), None)

    hip, cuda = field("rocm used to build pytorch"), field("cuda used to build pytorch")
    gpus = filter(None, (field("gpu models and configuration"), *(field(f"gpu {index}") for index in range(64))))
    settings = (found for line in lines if (found := re.fullmatch(r"([A-Z][A-Z0-9_]+)=([^/\\]*)", line)))
    return Report(
        torch=field("pytorch version", shape=r"\d[\w.+!-]*"),
        hip=hip or field("hip runtime version"),
        cuda=cuda,
        cpu_only=fields.get("cuda used to build pytorch") == "None" and not hip,
        python=field("python version", shape=r"3\.\d+(\.\d+)?"),
        system=_system(field("os"), field("python platform") or "", field("model name", "name")),
        gpus=[_gpu(text) for text in gpus],
        variables=variables.recorded({found[1]: found[2] for found in settings}),
    )


def _gpu(text: str) -> Gpu:
    found = _GPU.fullmatch(re.sub(r"^GPU \d+: (?=.)", "", text))
    assert found is not None
    return Gpu(found["name"], found["chip"] or UNKNOWN, memory_bytes=0, features=found["features"])


def _system(distribution: str | None, platform: str, processor: str | None) -> System:
    both = f"{distribution} {platform}"
    kernel = re.match(r"Linux-(.+)-\w+-with-", platform)
    machine = re.search(r"x86_64|aarch64|arm64|ppc64le", both)
    return System(
        name="Windows" if "Windows" in both else "Darwin" if re.search(r"mac ?OS|Darwin", both) else "Linux",
        kernel=kernel[1] if kernel else UNKNOWN,
        distribution=distribution and re.sub(r" \([^()]*\)$", "", distribution),
        machine=machine[0] if machine else UNKNOWN,
        processor=processor,
    )
