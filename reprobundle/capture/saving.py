"""What leaves the reporter's machine."""

import os
from pathlib import Path

from reprobundle import progress
from reprobundle.bundle import limits
from reprobundle.bundle.contents import Bundle
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.write import write_bundle
from reprobundle.errors import ReprobundleError
from reprobundle.privacy.guard import Guard, Policy
from reprobundle.privacy.identity import Identity


class Destination:
    def __init__(self, path: Path, size_limit: int = limits.ATTACHMENT, secrets: Policy = "stop") -> None:
        self.path = path
        self.size_limit = size_limit
        self.guard = Guard(secrets, os.environ, Identity.here(os.environ))
        self._written: Manifest | None = None

    def check_script(self, script: Path) -> None:
        """Called before the script first runs."""
        self.guard.learn_env_files(script.parent)
        self.guard.check_script(script)

    def save(self, bundle: Bundle) -> Manifest:
        """Gives the manifest as written. `bundle` is left as it is, since the diagnosis goes on with it."""
        self.guard.learn_env_files(Path.cwd())
        try:
            with progress.step(f"writing {self.path}", if_slow=True), self.guard.cleaned(bundle) as public:
                self._written = write_bundle(public, self.path, self.size_limit, self._written)
        except ReprobundleError as error:
            if self._written is None:
                raise
            progress.say(f"{error} The bundle of the first run stands, without the diagnosis.")
        return self._written
