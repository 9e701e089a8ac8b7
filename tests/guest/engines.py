"""Starts containers with the real Docker and podman, as root in the full system's guest."""

import contextlib
import shlex
import subprocess

from checkout import REPOSITORY

DEPLOY = REPOSITORY / "deploy"
IMAGE = "debian"
STORE = "/var/tmp"
SECONDS = 900

UNPRIVILEGED = ["--user=1000:1000", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
SECCOMP = f"--security-opt=seccomp={DEPLOY}/seccomp.json"
APPARMOR = "--security-opt=apparmor=hutch-container"
UNMASK = "--security-opt=systempaths=unconfined"
PODMAN_UNMASK = "--security-opt=unmask=ALL"
DOCKER_FLAGS = [*UNPRIVILEGED, SECCOMP, APPARMOR, UNMASK]
# Rootless podman applies no AppArmor profile.
PODMAN_FLAGS = [*UNPRIVILEGED, SECCOMP, PODMAN_UNMASK]


def run(*argv, status=0, **options):
    """Runs a program, and checks its status unless that is None."""
    argv = [str(word) for word in argv]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=SECONDS, **options)
    assert status in (None, result.returncode), (result.returncode, result.stdout, result.stderr)
    return result


def as_user(user, *argv):
    """The command that runs another in a login session of that user's."""
    return ["runuser", "--login", user, "--command", shlex.join(str(word) for word in argv)]


def load_apparmor(text=None):
    run("apparmor_parser", "--replace", input=text or (DEPLOY / "apparmor").read_text())


class Engine:
    """Docker or podman, as one user. Its containers have the build under test in /usr/local."""

    def __init__(self, name, prefix, user=None):
        self.name, self.prefix, self.user = name, prefix, user

    def __call__(self, *args, **options):
        argv = [self.name, *args]
        return run(*(as_user(self.user, *argv) if self.user else argv), **options)

    def run(self, flags, *argv, **options):
        """Runs a command in a new container, whose store is a new volume."""
        # A volume takes the mode of its folder in the image, so any user can write to this one.
        home = [f"--volume={STORE}", f"--env=HUTCH_HOME={STORE}/store", f"--env=HOME={STORE}"]
        common = ["--rm", "--init", "--network=none", f"--volume={self.prefix}:/usr/local:ro"]
        return self("run", *common, *home, *flags, IMAGE, *argv, **options)

    @contextlib.contextmanager
    def container(self, flags):
        """Yields a function that runs a command in a container, which stays until the end."""
        name = self.run(["--detach", *flags], "sleep", "infinity").stdout.strip()
        try:
            yield lambda *argv, **options: self("exec", name, *argv, **options)
        finally:
            self("kill", name)
