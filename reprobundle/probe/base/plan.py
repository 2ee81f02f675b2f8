"""What the command line asks of one probe process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

ChangeKind = Literal[
    "same_draws",
    "eager_draws",
    "deterministic",
    "no_tf32",
    "float32",
    "float64",
    "exact_rounding",
    "jitter",
    "eager",
    "zero_empty",
    "synchronise",
    "on_cpu",
    "replace",
    "switch",
    "claim_gpu",
    "no_dropout",
    "unscreened",
    "variable",
    "argument",
    "drop_argument",
    "only_step",
    "compiler_setting",
    "no_graphs",
]


@dataclass(frozen=True)
class Plan:
    task: str  # facts, shapes, run, judge, minimize or warm
    out: str = ""
    script: str | None = None
    module: str | None = None
    program: str | None = None
    arguments: list[str] = field(default_factory=list)
    side: str = "cpu"
    seed: int = 0
    instrument: str = "none"
    changes: list[list[str]] = field(default_factory=list)
    keep_inputs: bool = False
    include: list[str] = field(default_factory=list)
    overlap: str = ""  # a folder shared with the examination of the machine, which then decides `side`
    lists_late_imports: bool = False  # in that folder, for the warm starts of later runs
    is_batch_file: bool = False  # later runs may start its Python command without it
    steps: int = 0  # end the run after this many optimizer steps
    ranks: int = 0  # how many the first run had, which a run on the CPU must have too
    expect: list[str] = field(default_factory=list)
    check: str | None = None
    handshake: str = ""  # a folder in which a first run and the command line talk of its server
    server: dict[str, Any] | None = None  # for a later run: the ports to replace, and the requests to send
    quiet_until: int = 0  # print no traceback for an error up to this line, since the command line explains it
    # For a run on a copy of the files: where that is, and what `Command` says of it.
    root: str = ""
    stdin: str | None = None
    descriptors: list[tuple[int, str | None]] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    unread: dict[str, int] = field(default_factory=dict)
    listings: dict[str, list[str]] = field(default_factory=dict)
    modified: dict[str, int] = field(default_factory=dict)
    temporary: list[str] = field(default_factory=list)
    environment: str | None = None
    windows_encoding: str | None = None
    large_files: dict[str, str] = field(default_factory=dict)  # where each lies, since the copy has none of them
    changed_large_files: list[str] = field(default_factory=list)  # by the first run
    hub_repositories: list[str] = field(default_factory=list)
    originals_until: float | None = None  # an original that changed after this time is no longer as the first run found
    # For a run on the host: where other writes go, where they need not, and what the system enforces.
    shadow: str = ""
    writable: list[str] = field(default_factory=list)
    protection: str | None = None
    control: int = -1  # for a warm process: the descriptor of its socket
    left_out: list[str] = field(default_factory=list)  # the shapes and dtypes that are not to be tried
    extract: str = ""  # the operator whose faulty call is to be kept whole
    seconds: float = 0.0  # for minimizing
    most_bytes: int = 0  # of memory, where a stranger chose the shapes and arguments
    suspects: list[dict[str, Any]] = field(default_factory=list)
    # Set by the run's supervisor, for all its processes.
    project: list[str] = field(default_factory=list)
    started: float = 0.0  # by the file system's clock
    stdin_identity: list[int] = field(default_factory=list)  # the device and inode of the run's standard input
    is_command: bool = False  # the run starts with a program of its own, and not with a script in the probe's Python

    @property
    def observes_operators(self) -> bool:
        return self.instrument in ("trace", "audit", "nonfinite", "twins")

    def has(self, kind: ChangeKind) -> bool:
        return bool(self.targets(kind))

    def targets(self, kind: ChangeKind) -> set[str]:
        return {target for name, target in self.changes if name == kind}
