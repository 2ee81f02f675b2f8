"""A real engine, and what a build needs on a machine that reaches no image registry."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import docker
import pytest

BASE_IMAGE = os.environ.get("REPROBUNDLE_TEST_BASE_IMAGE", "reprobundle-test-base:bookworm")


def _unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def engine_variables():
    """The engine is named apart from DOCKER_HOST, so that no other test's `replay` finds it and pulls an image."""
    host = os.environ.get("REPROBUNDLE_TEST_ENGINE") or os.environ.get("DOCKER_HOST")
    return {
        **({"DOCKER_HOST": host} if host else {}),
        "REPROBUNDLE_BASE_IMAGE": BASE_IMAGE,
        "REPROBUNDLE_BUILD_NETWORK": "host",
        "REPROBUNDLE_CA_BUNDLE": os.environ.get("PIP_CERT", ""),
    }


@pytest.fixture(scope="session")
def engine(engine_variables):
    try:
        api = docker.from_env(environment={**os.environ, **engine_variables}).api
    except docker.errors.DockerException:
        _unavailable("no container engine answers; .ci/run shows how to start one")
    if not api.images(BASE_IMAGE):
        _unavailable(f"the engine has no {BASE_IMAGE}; set REPROBUNDLE_TEST_BASE_IMAGE to an image with Python")
    return api


@pytest.fixture(scope="session")
def base_image(engine):
    return BASE_IMAGE


@pytest.fixture(scope="session")
def torch_wheel(tmp_path_factory):
    """A folder that holds the wheel of the torch installed here."""
    folder = tmp_path_factory.mktemp("wheels")
    requirement = f"torch=={importlib.metadata.version('torch')}"
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, requirement], check=True)
    return folder


@pytest.fixture(scope="session")
def with_real_torch(engine, engine_variables, torch_wheel):
    """The variables under which `build` and `replay` make an image with the torch at hand."""
    return {**engine_variables, "REPROBUNDLE_WHEELS": str(torch_wheel)}


@pytest.fixture(scope="session")
def recorded():
    return Path(__file__).parent.parent / "recorded"


@pytest.fixture
def leftovers(engine):
    """Call it for the engine's containers and volumes."""
    return lambda: {
        *(each["Id"] for each in engine.containers(all=True)),
        *(each["Name"] for each in engine.volumes()["Volumes"] or ()),
    }
