"""Hold a module that has kernels of its own against the module in its place in the reference's run."""

from reprobundle.diagnosis.state import DiagnosisState


def examine_twins(state: DiagnosisState) -> None:
    pass
