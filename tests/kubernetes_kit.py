"""A real control plane on loopback, with no node; and what a kubelet would make of its pods."""

import json
import os
import secrets
import subprocess
from pathlib import Path

from deploy_kit import POD_IDS, Settings, conda_programs, free_port
from harness import wait_until

# From 1.35 on, "baseline" allows an unmasked /proc in a user namespace without this.
AS_IN_1_35 = "--feature-gates=UserNamespacesPodSecurityStandards=true"


class ControlPlane:
    """etcd and kube-apiserver, and the controllers that make a StatefulSet's pods."""

    def __init__(self, stack, folder, *flags):
        self.stack, self.folder = stack, folder
        packages = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
        self.programs = conda_programs("kubernetes", *packages)
        self.config = folder / "kubeconfig"
        self.start_api(self.start_etcd(), flags)
        wait_until(lambda: self("get", "--raw=/readyz", check=False).returncode == 0, 300)
        self.serve(
            self.programs / "kube-controller-manager",
            *(f"--kubeconfig={self.config}", "--secure-port=0", "--leader-elect=false"),
            "--controllers=statefulset,serviceaccount",
        )

    def serve(self, program, *words):
        with open(self.folder / f"{Path(program).name}.log", "w") as log:
            command = ["setpriv", "--pdeathsig=KILL", program, *words]
            env = os.environ | {"KUBECONFIG": str(self.config)}
            process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)

    def start_etcd(self):
        url = f"http://127.0.0.1:{free_port()}"
        self.serve(
            self.programs / "etcd",
            *(f"--data-dir={self.folder}/etcd", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        return url

    def start_api(self, etcd, flags):
        port, token, key = free_port(), secrets.token_hex(), self.folder / "key.pem"
        subprocess.run(["openssl", "genrsa", "-out", key], check=True)
        (self.folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        self.serve(
            self.programs / "kube-apiserver",
            *(f"--etcd-servers={etcd}", f"--cert-dir={self.folder}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=192.0.2.0/24"),
            *(f"--token-auth-file={self.folder}/tokens", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            # So that it is Pod Security, and not validation, that refuses a privileged pod.
            *("--service-account-issuer=test", "--allow-privileged", *flags),
        )
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))

    def __call__(self, *words, check=True, input=None):
        """kubectl."""
        command = [self.programs / "kubectl", f"--kubeconfig={self.config}", *words]
        command.append(f"--cache-dir={self.folder}/cache")
        result = subprocess.run(command, input=input, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def items(self, kind, namespace):
        return json.loads(self("get", kind, f"--namespace={namespace}", "-ojson").stdout)["items"]


def volume_folder(volume, pod, folder):
    """Makes a pod's volume in `folder`, with the owner and mode that a kubelet gives it."""
    spec = pod["spec"]
    first_id = 0 if spec.get("hostUsers", True) else POD_IDS
    group = spec["securityContext"].get("fsGroup")
    made = folder / volume["name"]
    if not made.exists():
        made.mkdir()
        os.chown(made, first_id, first_id + (group or 0))
        made.chmod(0o777 if "emptyDir" in volume else 0o755)
        if group:
            made.chmod(made.stat().st_mode | 0o2070)
    return made


def settings_of(pod, folder, sources):
    """For a pod's one container. `sources` has the values of Secrets and of the pod's fields."""
    spec = pod["spec"]
    [container] = spec["containers"]
    security = spec["securityContext"] | container["securityContext"]
    assert (
        security["capabilities"] == {"drop": ["ALL"]} and not security["allowPrivilegeEscalation"]
    )

    def value(variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return sources[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                return sources["fields"].get(path, "")
        return variable.get("value", "")

    volumes = {each["name"]: volume_folder(each, pod, folder) for each in spec["volumes"]}
    groups = [security["fsGroup"]] if "fsGroup" in security else []
    return Settings(
        args=container.get("command", []) + container.get("args", []),
        env={variable["name"]: value(variable) for variable in container.get("env", [])},
        user={
            "uid": security["runAsUser"],
            "gid": security["runAsGroup"],
            "additionalGids": groups,
        },
        restricted=True,
        profile={"RuntimeDefault": "docker", "Localhost": "hutch"}[
            security["seccompProfile"]["type"]
        ],
        unmask=("/proc", "/sys") if security.get("procMount") == "Unmasked" else (),
        init=spec.get("shareProcessNamespace", False),
        read_only=security.get("readOnlyRootFilesystem", False),
        user_namespace=not spec.get("hostUsers", True),
        volumes={each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]},
        ports=[each["containerPort"] for each in container.get("ports", [])],
    )
