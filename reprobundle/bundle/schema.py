"""JSON in and out, checked against the published schemas. Run this module to write them again."""

import json
from functools import cache
from typing import Any, TypeVar

import jsonschema
import msgspec

from reprobundle.bundle.model.environment import Health
from reprobundle.bundle.model.manifest import Manifest
from reprobundle.bundle.model.verdict import Verdict
from reprobundle.resources import SCHEMAS

Published = Manifest | Verdict | Health
SCHEMA_FILES: dict[type[Published], str] = {
    Manifest: "bundle.schema.json",
    Verdict: "verdict.schema.json",
    Health: "doctor.schema.json",
}
Document = TypeVar("Document", Manifest, Verdict)


class SchemaError(ValueError):
    """A document does not fit its schema."""


def generate(model: type[Published]) -> str:
    schema = msgspec.json.schema(model)
    root = schema["$defs"].pop(model.__name__)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return json.dumps({"$schema": dialect, **root, "$defs": schema["$defs"]}, indent=2) + "\n"


def encode(document: Published) -> bytes:
    encoded = msgspec.json.encode(document)
    _validate(json.loads(encoded), type(document))
    return msgspec.json.format(encoded, indent=1)


def decode(data: Any, model: type[Document]) -> Document:
    _validate(data, model)
    try:
        return msgspec.convert(data, model)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error)) from error


@cache
def _validator(name: str) -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator(json.loads((SCHEMAS / name).read_bytes()))


def _validate(data: Any, model: type[Published]) -> None:
    error = jsonschema.exceptions.best_match(_validator(SCHEMA_FILES[model]).iter_errors(data))
    if error is not None:
        problem = f"{error.instance!r} is not allowed here" if error.validator == "pattern" else error.message
        raise SchemaError(f"{error.json_path}: {problem}"[:300])


if __name__ == "__main__":
    for document_type, file_name in SCHEMA_FILES.items():
        (SCHEMAS / file_name).write_text(generate(document_type))
