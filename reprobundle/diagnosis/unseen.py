"""What a run did beyond the reach of the comparison, so that agreement elsewhere does not speak for it."""

from reprobundle.bundle.contents import Recording
from reprobundle.bundle.model.base import Place
from reprobundle.bundle.model.verdict import Finding
from reprobundle.diagnosis.findings import at, inconclusive


def work_in_workers(gpu: Recording) -> Finding | None:
    if not gpu.run.workers_used_gpu:
        return None
    return inconclusive(
        "A worker process of the script uses the GPU, and only the script's own process is compared and audited.",
        "Do the GPU's work in the main process: call the worker's function directly, then capture again.",
    )


def missing_on_gpu(cpu: Recording, gpu: Recording) -> Finding | None:
    """The GPU's answer at such a line may be the very thing that went wrong, as when the script catches an error."""
    lines = _lines_only_in(cpu, gpu)
    if not lines or cpu.run.stdout == gpu.run.stdout:
        return None
    return inconclusive(
        "The devices print different text, and the GPU run never gives the value that the CPU run gives at this line.",
        "Let both devices reach the same lines. If the script catches an error there, let it through.",
        **at(lines[0]),
    )


def uncompared_lines(cpu: Recording, gpu: Recording) -> list[str]:
    return [
        f"Only the {name} run gives values at {', '.join(map(str, lines[:3]))}{' and more' * (len(lines) > 3)}, "
        "so they were compared with nothing."
        for name, lines in (("CPU", _lines_only_in(cpu, gpu)), ("GPU", _lines_only_in(gpu, cpu)))
        if lines and cpu.finished and gpu.finished
    ]


def _lines_only_in(one: Recording, other: Recording) -> list[Place]:
    """Libraries check more on one device than on the other, so only the script's own values count."""
    reached = {result.site.place for result in other.results}
    places = (result.site.place for result in one.results if not result.site.via)
    return [place for place in dict.fromkeys(places) if place and place not in reached]
