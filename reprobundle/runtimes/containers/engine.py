"""The connection to a container engine."""

import contextlib
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException

from reprobundle.errors import NoEngineError, ReprobundleError

LABEL = "reprobundle"
_SECONDS_TO_ANSWER = 20
_SECONDS_FOR_A_CALL = 1800  # committing a ROCm layer is silent for minutes


def connect() -> docker.APIClient:
    """The engine that DOCKER_HOST names, or the local one."""
    try:
        api = docker.from_env(timeout=_SECONDS_TO_ANSWER).api
    except DockerException as error:
        denied = "PermissionError" in str(error)
        raise NoEngineError(
            "this user may not use the container engine" if denied else "no container engine answers"
        ) from error
    api.timeout = _SECONDS_FOR_A_CALL
    return api


@contextlib.contextmanager
def explained(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:  # the errors of `requests` are OSErrors
        reason = error.explanation if isinstance(error, APIError) else error
        raise ReprobundleError(f"the container engine could not {doing}: {reason}. {advice}") from error
