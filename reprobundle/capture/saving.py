"""What leaves the reporter's machine."""

from dataclasses import dataclass
from pathlib import Path

from reprobundle.bundle.contents import Bundle
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.write import write_bundle


@dataclass(frozen=True)
class Destination:
    path: Path

    def check_script(self, script: Path) -> None:
        """Called before the script first runs."""

    def save(self, bundle: Bundle) -> Manifest:
        """`bundle` is left as it is, since the diagnosis goes on with it."""
        return write_bundle(bundle, self.path)
