"""deploy/kubernetes, on a real API server, and its pods in runc. It takes too long for every run:

    KUBERAY=FOLDER PYTHONPATH=scripts python3 -m pytest tests/kubernetes_pods.py

It needs root and micromamba. FOLDER is ray-operator of a checkout of KubeRay, with the operator
built as bin/manager. hutch's own Debian stands in for the registry's. There is no kubelet.
"""

import contextlib
import copy
import json
import os
import secrets
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from checkout import REPOSITORY
from deploy_kit import ADDRESS, Images, deployed, free_port
from harness import wait_until
from kubernetes_kit import AS_IN_1_35, ControlPlane, settings_of

import hutch

MANIFESTS = REPOSITORY / "deploy/kubernetes"
CLAIMS = {"confined": "restricted", "full": "baseline"}
PATIENCE = 900
ROLLOUTS = """
import ray, hutch.ray
ray.init("auto")
def rollout(box, n):
    return box.level, int(box.run(f"echo $(({n} * {n}))").output)
print(hutch.ray.Pool("host", cpus=0.5).map(rollout, range(3), progress=False))
"""


@pytest.fixture(scope="module", params=CLAIMS)
def level(request):
    return request.param


@pytest.fixture(scope="module")
def kubectl(level, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        flags = [AS_IN_1_35] if level == "full" else []
        yield ControlPlane(stack, tmp_path_factory.mktemp("cluster"), *flags)


def pods_of(kubectl, folder, namespace, count):
    """Applies the manifests, and waits for the controllers' pods to be admitted."""
    applied = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", folder)
    print(applied.stdout)
    wait_until(lambda: len(kubectl.items("pods", namespace)) == count, PATIENCE)
    return kubectl.items("pods", namespace)


@pytest.fixture(scope="module")
def gateway_pod(kubectl, level):
    return pods_of(kubectl, MANIFESTS / "gateway" / level, "hutch", 1)[0]


@pytest.fixture(scope="module")
def ray_pods(kubectl, level):
    """The head and a worker, as KubeRay's operator makes them."""
    kuberay = Path(os.environ["KUBERAY"])
    kubectl("create", "-f", kuberay / "config/crd/bases")
    established = ("wait", "--for=condition=Established", "crd", "--all")
    wait_until(lambda: kubectl(*established, check=False).returncode == 0, PATIENCE)
    listeners = ("--metrics-addr", "--health-probe-bind-address")
    addresses = [f"{flag}=127.0.0.1:{free_port()}" for flag in listeners]
    kubectl.serve(kuberay / "bin/manager", "--enable-leader-election=false", *addresses)
    pods = pods_of(kubectl, MANIFESTS / "ray" / level, "hutch-ray", 3)
    return {pod["metadata"]["labels"]["ray.io/node-type"]: pod for pod in pods}


@pytest.fixture(scope="module")
def image(program):
    images = Images(program)
    images.build("kubernetes", REPOSITORY, "deploy/kubernetes/Dockerfile", BASE="debian")
    return images.unpack("kubernetes")


def admission(kubectl, pod, **security):
    """What the server says to a copy of the pod with these settings."""
    spec = copy.deepcopy(pod["spec"])
    spec["containers"][0]["securityContext"] |= security
    metadata = {"name": "variant", "namespace": pod["metadata"]["namespace"]}
    variant = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return kubectl("create", "--dry-run=server", "-f", "-", input=variant, check=False).stderr


def test_the_pods_are_admitted_and_privileged_ones_are_not(kubectl, level, gateway_pod, ray_pods):
    refusal = f'violates PodSecurity "{CLAIMS[level]}:latest"'
    for pod in (gateway_pod, *ray_pods.values()):
        assert admission(kubectl, pod) == ""
        assert refusal in admission(kubectl, pod, privileged=True, allowPrivilegeEscalation=True)
        assert refusal in admission(kubectl, pod, capabilities={"add": ["SYS_ADMIN"]})
        assert refusal in admission(kubectl, pod, seccompProfile={"type": "Unconfined"})


def test_before_1_35_baseline_refuses_the_full_level(tmp_path):
    with contextlib.ExitStack() as stack:
        kubectl = ControlPlane(stack, tmp_path)
        kubectl("apply", "-k", MANIFESTS / "gateway/full")
        [refusal, *_] = wait_until(
            lambda: [
                event["message"]
                for event in kubectl.items("events", "hutch")
                if "PodSecurity" in event["message"]
            ],
            PATIENCE,
        )
        assert 'violates PodSecurity "baseline:latest": procMount' in refusal


def wait_for_probe(container, pod):
    probe = pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]
    named = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    port = named.get(probe["port"], probe["port"])
    container.settings.ports.append(port)  # a kubelet reaches any port of a pod
    url = container.url(port)

    def is_ready():
        assert container.is_running()
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{url}/{probe['path'].lstrip('/')}", timeout=30)

    wait_until(is_ready, PATIENCE).close()
    return url


def test_the_gateway_serves_sandboxes_whose_files_outlive_its_pod(
    level, gateway_pod, image, scratch
):
    key = secrets.token_hex()
    (volumes := scratch / f"gateway-{level}").mkdir()
    settings = settings_of(gateway_pod, volumes, {"gateway": {"key": key}})
    with deployed(image, settings) as container:
        url = wait_for_probe(container, gateway_pod)
        with pytest.raises(hutch.PermissionDeniedError):
            hutch.Sandbox(url=url, api_key=secrets.token_hex())
        rules = ["0.0.0.0/0"]
        with hutch.Sandbox(url=url, api_key=key, name="box", stay=True, allow_host=rules) as box:
            assert box.level == level
            box.run("echo $((6 * 7)) >~/answer").check()
            assert key not in box.run("env; cat /proc/*/environ").output
            assert box.run_python("6 * 7").text.strip() == "42"
            if level == "full":
                assert box.run("stat -c %a / /etc /root").output.split() == ["755", "755", "700"]
                box.run("apt-get install -y jq && jq --version").check()
    with deployed(image, settings) as container:
        url = wait_for_probe(container, gateway_pod)
        box = hutch.Sandbox.attach("box", url=url, api_key=key)
        box.resume()
        assert box.run("cat ~/answer").output == "42\n"
        box.remove()


def test_rays_workers_run_sandboxes(level, ray_pods, image, scratch):
    sources = {"fields": {}, "hutch": {"auth_token": secrets.token_hex()}}

    def settings(kind):
        (volumes := scratch / f"{kind}-{level}").mkdir()
        made = settings_of(ray_pods[kind], volumes, sources)
        # With no DNS of a cluster, the two share an address, and so cannot share a port.
        service = ray_pods["worker"]["spec"]["containers"][0]["env"]
        [name] = [each["value"] for each in service if each["name"] == "FQ_RAY_IP"]
        made.args = [word.replace(name, ADDRESS) for word in made.args]
        made.env = {key: text.replace(name, ADDRESS) for key, text in made.env.items()}
        if kind == "head":
            made.args[-1] += f" --dashboard-agent-listen-port={free_port()}"
            made.args[-1] += f" --metrics-export-port={free_port()} --min-worker-port=20000"
            made.args[-1] += " --max-worker-port=20100"
        made.env["RAY_gcs_server_request_timeout_seconds"] = str(PATIENCE)
        return made

    with (
        deployed(image, settings("worker")) as worker,
        deployed(image, settings("head"), beside=worker),
    ):
        wait_for_probe(worker, ray_pods["worker"])
        results = worker.host("python3", "-c", ROLLOUTS, timeout=PATIENCE).stdout
        assert str([(level, n * n) for n in range(3)]) in results
