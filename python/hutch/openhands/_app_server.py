"""Lets the web server of OpenHands 0.60 and later do without Docker. Runs on the host."""

import importlib
import sys


def defer_docker() -> None:
    """Its routes that get, list or delete any conversation also open the V1 backend, which asks
    Docker for its version and for an image, and so fails them all. After this, only a V1
    conversation calls Docker.
    """
    backend = sys.modules.get("openhands.app_server.config")
    if backend is None or not hasattr(backend.get_global_config().sandbox_spec, "pull_if_missing"):
        return
    backend.get_global_config().sandbox_spec.pull_if_missing = False
    docker = importlib.import_module("docker")
    service = importlib.import_module("openhands.app_server.sandbox.docker_sandbox_spec_service")
    client = docker.from_env(version=docker.constants.DEFAULT_DOCKER_API_VERSION)
    vars(service)["_global_docker_client"] = client
