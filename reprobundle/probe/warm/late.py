"""In the first run, list the large imports that later runs may have made ahead, though they come after the opening.

Libraries load most of their code on first use. Such an import goes the same way earlier, unless the script has changed
what it finds. The list ends at the first sign of that.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import random
import sys
from importlib.machinery import ModuleSpec
from typing import Any

from ..base import places
from ..base.access import file_events_off
from ..base.hooks import Flag, after_loading
from .namespaces import Namespaces, namespace_of
from .protocol import LATE_IMPORTS_FILE, LateImport

# An import that looks for fewer modules is not worth a trial.
_FEWEST_MODULES = 20


class LateImports:
    """A finder that finds nothing by itself. It is made once torch is loaded."""

    def __init__(self, shared: str) -> None:
        self._file = os.path.join(shared, LATE_IMPORTS_FILE)
        self._searching = Flag()
        self._is_over = False
        self._outermost: ModuleSpec | None = None
        self._begun = LateImport("", False)
        self._modules = 0
        self._namespaces: Namespaces | None = None
        self._surroundings, self._defaults = _surroundings(), _defaults()
        self._is_pristine = True

    def install(self) -> None:
        """Another library's import may be what loads torch."""
        loading = [namespace_of(module).get("__spec__") for module in sys.modules.copy().values()]
        self._outermost = next((spec for spec in loading if _is_loading(spec) and not _is_the_users(spec)), None)
        if self._outermost:
            after_loading(self._outermost, self._on_loaded)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self._is_over or self._searching or name in sys.modules:
            return None
        if _is_loading(self._outermost):
            self._modules += 1
            if self._modules == _FEWEST_MODULES and self._namespaces:
                self._announce(self._namespaces)
            return None
        with self._searching:
            spec = importlib.util.find_spec(name)
        if spec is None or _is_the_users(spec):
            return spec
        if self._namespaces and (self._surroundings != _surroundings() or _has_stand_ins(self._namespaces)):
            self._is_over = True
            return spec
        self._is_pristine &= self._defaults == _defaults()
        self._outermost, self._begun, self._modules = spec, LateImport(name, self._is_pristine), 0
        after_loading(spec, self._on_loaded)
        return spec

    def _announce(self, namespaces: Namespaces) -> None:
        """Before the import has ended, so that the warm process can make it at the same time."""
        self._is_over = any(True for _ in namespaces.replacements())
        if not self._is_over:
            with file_events_off, contextlib.suppress(OSError), open(self._file, "a", encoding="utf-8") as target:
                target.write(json.dumps(self._begun) + "\n")

    def _on_loaded(self, module: Any) -> None:
        """What a listed import has changed, it changes in the warm process too."""
        if self._namespaces is None or self._modules >= _FEWEST_MODULES:
            self._namespaces, self._surroundings, self._defaults = Namespaces(), _surroundings(), _defaults()
        else:
            self._namespaces.add_new_modules()


def _is_loading(spec: ModuleSpec | None) -> bool:
    return getattr(spec, "_initializing", False)


def _is_the_users(spec: Any) -> bool:
    return any(places.is_user_file(str(place)) for place in (spec.origin, *(spec.submodule_search_locations or ())))


def _has_stand_ins(namespaces: Namespaces) -> bool:
    """Scripts put these into sys.modules, to keep a library from finding a package."""
    return any(namespace_of(module).get("__spec__") is None for module in namespaces.new_modules().values())


def _surroundings() -> object:
    return list(sys.path), vars(os.environ)["_data"].copy()  # past the hook that notes which variables are read


def _defaults() -> object:
    """What bears only on an import that draws numbers or makes a constant tensor."""
    give_entropy = namespace_of(sys.modules.get("numpy.random.bit_generator")).get("randbits")
    entropy = getattr(give_entropy, "__self__", None)
    device = namespace_of(sys.modules.get("torch.utils._device")).get("CURRENT_DEVICE")
    dtype = sys.modules["torch"]._C.get_default_dtype()
    return random.getstate(), type(entropy) is random.Random and entropy.getstate(), dtype, device
