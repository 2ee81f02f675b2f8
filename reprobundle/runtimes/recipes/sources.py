"""Show what a build is about to install, and ask before a name is trusted that no index gave the reporter."""

import sys
from collections import defaultdict

import click
from packaging.utils import canonicalize_name

from reprobundle import progress
from reprobundle.errors import ReprobundleError
from reprobundle.runtimes.recipes.recipe import Recipe

_ORIGINS = {"file": "a local file", "url": "a URL", "folder": "a local folder"}


def show_sources(recipe: Recipe) -> bool:
    """True if a package would come from another source than the reporter's."""
    needed = [pin.name for pin in recipe.pins if pin.needed]
    progress.say(f"the build installs these packages, and runs their install code: {', '.join(['torch', *needed])}.")
    by_origin = defaultdict(list)
    for package in recipe.elsewhere:
        by_origin[_ORIGINS[package.origin]].append(f"{canonicalize_name(package.name)} {package.version}")
    for origin, packages in by_origin.items():
        progress.say(
            f"the reporter had {', '.join(packages)} from {origin}, not from an index. "
            "A package of the same name and version on the index may be somebody else's."
        )
    return bool(by_origin)


def confirm_sources(recipe: Recipe) -> None:
    if not show_sources(recipe) or recipe.confirmed:
        return
    at_terminal = sys.stdin is not None and sys.stdin.isatty()
    if not (at_terminal and click.confirm("Take them from the index all the same?", err=True)):
        raise ReprobundleError(
            "nothing was built. Give --yes to take those packages from the index, or your own copies with --wheels."
        )
