"""`replay`'s options, as one cell has them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from reprobundle.runtimes.containers.runtime import Limits
from reprobundle.runtimes.recipes.recipe import Choices

# By the option's name, such as --torch: its value as it was typed, several of them, or True for a flag.
Options = Mapping[str, str | tuple[str, ...] | bool]


def as_arguments(options: Options) -> list[str]:
    pairs = (
        (name, each) for name, value in options.items() for each in (value if isinstance(value, tuple) else [value])
    )
    return [name if value is True else f"{name}={value}" for name, value in pairs]


def environment_options(parsed: Mapping[str, Any]) -> tuple[Choices, Limits]:
    choices = Choices(**{field.name: parsed[field.name] for field in dataclasses.fields(Choices)})
    return choices, Limits(parsed["memory"], parsed["processes"])
