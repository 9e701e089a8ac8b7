"""Pulling and pruning. Every name that is not on loopback goes to a proxy of the test's own."""

import json
import os
import random
import subprocess
import threading

import pytest
from harness import wait_until
from image_kit import ARCHITECTURE, INDEX, Image, whiteout
from registry_kit import (
    HUB,
    LOGIN,
    PASSWORD,
    USER,
    Certificate,
    Proxy,
    Registry,
    push,
    real_registry,
)
from tarballs import entry, pack, shell_entries
from test_images import NOISE, layer_of, names

SHOW = ("--", "/bin/sh", "-c", "echo /f/*")


def small(mark="a"):
    return Image(pack(entry(mark, NOISE)))


def runnable(mark="new"):
    base = pack(*shell_entries(), entry("f/old"))
    return Image(base, pack(whiteout("f/old"), entry(f"f/{mark}")))


@pytest.fixture(scope="module")
def certificate(scratch):
    (scratch / "tls").mkdir(exist_ok=True)
    return Certificate(scratch / "tls")


@pytest.fixture(scope="module")
def real(scratch, certificate):
    """Debian's registry, filled by skopeo."""
    image, folder = runnable(), scratch / "registry"
    for name, content in image.files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    with real_registry(folder, certificate) as (host, tokens):
        push(f"oci:{folder}:x", f"{host}/library/tiny:latest", "--format", "v2s2")
        push(f"oci:{folder}:x", f"{host}/team/private:1")
        yield host, tokens


@pytest.fixture
def proxy():
    with Proxy() as server:
        yield server


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def make_puller(caller, proxy, certificate):
    def make(kind):
        hutch = caller(kind, debian=False).with_empty_store()
        hutch.env.update(https_proxy=proxy.url, http_proxy=proxy.url, no_proxy="", HUTCH_MIRRORS="")
        hutch.env.update(HUTCH_NO_PULL="", SSL_CERT_FILE=str(certificate.file))
        return hutch

    return make


@pytest.fixture
def puller(make_puller):
    return make_puller("single")


@pytest.fixture(params=["single", "range", "root"])
def each_puller(request, make_puller):
    return make_puller(request.param)


def fails(hutch, name, **options):
    """Returns the message of a pull that must fail and leave the store as it was."""
    before = names(hutch), sorted(os.listdir(hutch.home / "layers"))
    message = hutch("image", "pull", name, status=125, **options).stderr
    assert (names(hutch), sorted(os.listdir(hutch.home / "layers"))) == before
    assert os.listdir(hutch.home / "work") == []
    return message


def logins(hutch, config):
    """The environment in which Docker's file has this content."""
    text = config if isinstance(config, str) else json.dumps(config)
    return {"HOME": str(hutch.folder({".docker/config.json": text}))}


def test_a_short_name_comes_from_docker_hub_on_first_use(each_puller, real, proxy):
    host, tokens = real
    proxy.routes[HUB] = int(host.partition(":")[2])
    asked = len(tokens.log)
    assert each_puller("run", "--image", "tiny", *SHOW).stdout == "/f/new\n"
    [request] = tokens.requests[asked:]
    assert (request.form["scope"], request.login) == ("repository:library/tiny:pull", None)
    assert names(each_puller) == ["tiny", "host"]

    proxy.routes.clear()
    assert each_puller("run", "--image", "docker.io/library/tiny:latest", *SHOW).stderr == ""


def test_a_private_image_takes_dockers_login(puller, real):
    host, _ = real
    name = f"{host}/team/private:1"
    assert f"needs `docker login {host}`" in fails(puller, name)
    wrong = {"auths": {host: {"username": USER, "password": "no"}}}
    assert "incorrect username" in fails(puller, name, env=logins(puller, wrong))
    stranger = {"auths": {"example.org": {"auth": LOGIN}}}
    assert "needs `docker login" in fails(puller, name, env=logins(puller, stranger))
    assert "config.json" in fails(puller, name, env=logins(puller, "{"))

    windows = "\ufeff" + json.dumps({"auths": {host: {"auth": LOGIN}}}) + "\r\n"
    for config in [windows, {"auths": {f"https://{host}/v1/": {"identitytoken": "id"}}}]:
        puller("image", "pull", name, env=logins(puller, config))


def test_a_credential_helper_is_asked_by_dockers_key(puller, real, proxy):
    host, _ = real
    proxy.routes[HUB] = int(host.partition(":")[2])
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    script = f"""#!/bin/sh
        [ "$1 $(cat)" = "get https://index.docker.io/v1/" ] && echo '{answer}' && exit
        echo credentials not found in native keychain; exit 1"""
    helpers = puller.folder({"docker-credential-mine": script})
    (helpers / "docker-credential-mine").chmod(0o755)
    puller.env["PATH"] += f":{helpers}"
    for config in [
        {"credsStore": "mine"},
        {"credsStore": "x", "credHelpers": {"docker.io": "mine"}},
    ]:
        puller("image", "pull", "team/private:1", env=logins(puller, config))
    public = f"{host}/library/tiny"
    quiet = puller("image", "pull", public, env=logins(puller, {"credsStore": "mine"}))
    assert "credential" not in quiet.stderr
    missing = puller("image", "pull", public, env=logins(puller, {"credsStore": "desktop"}))
    assert "docker-credential-desktop" in missing.stderr


def test_a_certificate_is_checked_even_on_loopback(puller, real, certificate):
    host, _ = real
    puller.env["SSL_CERT_FILE"] = ""
    assert f"certs.d/{host}/ca.crt" in fails(puller, f"{host}/library/tiny")
    home = puller.folder(
        {f".config/containers/certs.d/{host}/ca.crt": certificate.file.read_text()}
    )
    puller("image", "pull", f"{host}/library/tiny", env={"HOME": str(home)})


def test_plain_http_beyond_loopback_must_be_asked_for(puller, registry, proxy):
    registry.publish(small())
    proxy.routes["registry.test"] = registry.server_port
    assert "HUTCH_PLAIN_HTTP=registry.test" in fails(puller, "registry.test/app")
    assert registry.log == []
    asked = {"HUTCH_PLAIN_HTTP": "a.test,registry.test", "http_proxy": registry.url}
    puller("image", "pull", "registry.test/app", env=asked)


def test_a_registry_cannot_send_hutch_to_plain_http_or_a_file(puller, registry, proxy, certificate):
    registry.publish(small())
    plain = f"{registry.url}/v2/app/manifests/latest"
    with Registry(certificate) as secure:
        proxy.routes["registry.test"] = secure.server_port
        for status, headers in [
            (307, {"Location": plain}),
            (307, {"Location": "file:///etc/passwd"}),
            (401, {"WWW_Authenticate": f'Bearer realm="{plain}"'}),
        ]:
            secure.meddle = lambda request, s=status, h=headers: request.reply(s, **h)
            assert "not HTTPS" in fails(puller, "registry.test/app")
        secure.meddle = lambda request: request.reply(302, Location=request.path)
        assert "redirects more than" in fails(puller, "registry.test/app")
    assert registry.log == []


def test_a_login_does_not_follow_a_redirect(puller, registry):
    def guard(request):
        if request.login != f"Basic {LOGIN}":
            return request.reply(401, WWW_Authenticate='Basic realm="x"')
        return "/blobs/" in request.path and request.reply(307, Location=storage.url + request.path)

    name = registry.publish(small())
    registry.meddle = guard
    env = logins(puller, {"auths": {registry.host: {"auth": LOGIN}}})
    with Registry() as storage:
        storage.publish(small())
        challenge = f'Bearer realm="{storage.url}/token"'
        storage.meddle = lambda request: request.reply(401, WWW_Authenticate=challenge)
        fails(puller, name, env=env)
        storage.meddle = lambda _: False
        puller("image", "pull", name, env=env)
    assert storage.count("/blobs/") == len(storage.log) == 3
    assert {login for _, login in storage.log} == {None}


def test_a_token_that_runs_out_is_renewed(puller, registry):
    def guard(request):
        if request.path.startswith("/token"):
            return request.reply(200, {"token": f"t{registry.count('/token')}"})
        if request.login != ("Bearer t2" if "/blobs/" in request.path else "Bearer t1"):
            challenge = f'Bearer service="a, \\"b\\"",scope="x:y:push", Realm={registry.url}/token'
            return request.reply(401, WWW_Authenticate=challenge)
        return False

    registry.meddle = guard
    puller("image", "pull", registry.publish(small()))
    assert "/token?service=a%2C%20%22b%22&scope=repository%3Aapp%3Apull" in dict(registry.log)


def test_an_index_gives_this_machines_platform(puller, registry):
    def index(*platforms):
        whole, listed = small(), []
        for system, architecture, *variant in platforms:
            part = small("-".join([system, architecture, *variant]))
            platform = {"os": system, "architecture": architecture, "variant": "".join(variant)}
            listed.append(part.top | {"platform": platform})
            whole.blobs |= part.blobs
        whole.top = whole.add(INDEX, {"schemaVersion": 2, "manifests": listed})
        return whole

    others = [("unknown", "unknown"), ("linux", "s390x"), ("windows", ARCHITECTURE)]
    assert "only for: unknown/unknown linux/s390x" in fails(
        puller, registry.publish(index(*others))
    )
    image = index(*others, ("linux", ARCHITECTURE, "v9"), ("linux", ARCHITECTURE))
    pinned = f"{registry.publish(image)}@{image.top['digest']}"
    puller("image", "pull", pinned)
    assert os.listdir(layer_of(puller, pinned)) == [f"linux-{ARCHITECTURE}"]
    assert puller.json("image", "ls")[0]["digest"] == image.top["digest"]


@pytest.mark.parametrize("part", ["top", "config", "layer", "endless"])
def test_what_does_not_match_its_digest_is_refused(puller, registry, part):
    puller("image", "pull", registry.publish(small("earlier"), "earlier"))
    image = small()
    name = f"{registry.publish(image)}@{image.top['digest']}"
    target = {"top": image.top, "config": image.config}.get(part, image.layers[0])["digest"]
    old = image.blobs[target]
    registry.blobs[target] = old * 20 if part == "endless" else old[:-1] + b"!"
    assert ("more than" if part == "endless" else "damaged or forged") in fails(puller, name)


def test_busy_and_cut_off_answers_are_tried_again(puller, registry):
    def meddle(request):
        if layer not in request.path or not troubles:
            return False
        return troubles.pop(0)(request)

    image = small()
    layer = image.layers[0]["digest"]
    troubles = [
        lambda request: request.reply(429, Retry_After=0),
        lambda request: request.reply(503),
        lambda request: request.reply(200, image.blobs[layer], cut_at=1000),
        lambda request: request.reply(200, image.blobs[layer], cut_at=5000),
    ]
    registry.meddle = meddle
    name = registry.publish(image)
    puller("image", "pull", name)
    assert (layer_of(puller, name) / "a").read_bytes() == NOISE
    assert registry.requests[-1].headers["Range"] == "bytes=5000-"

    registry.meddle = lambda request: request.reply(429, Retry_After=7200)
    assert "wait of 2 hours" in fails(puller, name)


def test_a_registrys_warning_is_shown_once_and_as_plain_text(puller, registry):
    warning = '299 - "deprecated\x1b[2J"'
    registry.meddle = lambda request: request.reply(200, registry.content(request), Warning=warning)
    printed = puller("image", "pull", registry.publish(small())).stderr
    assert printed.count('the registry warns: "deprecated') == 1
    assert "\x1b" not in printed


@pytest.mark.parametrize("rest", [{}, {"message": ""}])
def test_an_error_without_a_message_is_told_by_its_code(puller, registry, rest):
    body = {"errors": [{"code": "NAME_INVALID"} | rest]}
    registry.meddle = lambda request: request.reply(400, body)
    assert "answers 400 (NAME_INVALID)" in fails(puller, f"{registry.host}/app")


def test_layers_download_side_by_side_and_only_if_missing(puller, registry):
    layers = [pack(entry(name)) for name in "abc"]
    image = Image(*layers)
    together = threading.Barrier(3, timeout=30)
    digests = tuple(layer["digest"] for layer in image.layers)
    registry.meddle = lambda request: request.path.endswith(digests) and together.wait() < 0
    puller("image", "pull", registry.publish(image))
    longer = registry.publish(Image(*layers, pack(entry("d"))), "longer")
    assert "new layers: 1 of 4" in puller("image", "pull", longer).stderr
    assert [registry.count(layer) for layer in digests] == [1, 1, 1]


def test_mirrors_come_first_and_get_no_login_but_their_own(puller, registry, proxy):
    registry.publish(small())
    env = logins(puller, {"auths": {"https://index.docker.io/v1/": {"auth": LOGIN}}})
    with Registry() as greedy:
        greedy.meddle = lambda request: request.reply(401, WWW_Authenticate="Basic")
        puller.env["HUTCH_MIRRORS"] = f"{greedy.url}, {registry.url}/cache/, a.test={registry.url}"
        assert "passing over the mirror" in puller("image", "pull", "app", env=env).stderr
    assert {login for _, login in greedy.log} == {None}
    puller("image", "pull", "a.test/app")
    assert registry.count("/v2/cache/library/app/manifests") == registry.count("/v2/app/man") == 1
    assert proxy.log == []


def test_a_failed_pull_says_how_to_import_instead(puller, registry):
    message = puller("run", "--image", "ruby:3", "--", "true", status=125).stderr
    assert "docker save ruby:3 | hutch image import - ruby:3" in message
    assert "manifest unknown" in fails(puller, f"{registry.host}/app")
    assert "lower case" in fails(puller, "Ruby")
    name = registry.publish(small())
    assert "HUTCH_NO_PULL" in fails(puller, name, env={"HUTCH_NO_PULL": "1"})
    registry.meddle = lambda request: request.reply(200, b"<html>sign in</html>")
    assert "invalid JSON" in fails(puller, name)


def test_the_store_wins_unless_told_otherwise(puller, registry):
    name = registry.publish(runnable("1"))
    assert "no image" in puller("run", "--pull", "never", "--image", name, *SHOW, status=125).stderr
    assert registry.log == []
    assert puller("run", "--image", name, *SHOW).stdout == "/f/1\n"
    registry.publish(runnable("2"))
    assert puller("run", "--image", name, *SHOW).stdout == "/f/1\n"
    assert puller("run", "--pull", "always", "--image", name, *SHOW).stdout == "/f/2\n"
    assert len(os.listdir(puller.home / "layers")) == 2


def test_pull_always_keeps_an_image_that_was_not_pulled(puller, registry):
    name = registry.publish(runnable("theirs"))
    puller("image", "import", "-", name, input=pack(*shell_entries(), entry("f/mine")), text=False)
    ran = puller("run", "--pull", "always", "--image", name, *SHOW)
    assert ran.stdout == "/f/mine\n" and "was not pulled" in ran.stderr
    assert registry.log == []


def test_without_mmdebstrap_the_default_image_is_built_on_a_pulled_debian(puller, registry):
    tools = [
        entry(f"usr/bin/{name}", b'#!/bin/sh\necho "$@" >>/asked\n', mode=0o755)
        for name in ["apt-get", "debconf-set-selections"]
    ]
    registry.publish(Image(pack(*shell_entries(), *tools)), "stable-slim")
    hide = 'mount --bind /dev/null /usr/bin/mmdebstrap && exec "$0" run -- /bin/sh -c "$1"'
    show = "test -x /usr/sbin/policy-rc.d && while read l; do echo $l; done </asked"
    env = {"HUTCH_MIRRORS": registry.url}
    ran = puller.host("unshare", "-rm", "sh", "-c", hide, puller.program, show, env=env)
    assert "python3-pip" in ran.stdout
    assert registry.count("/library/debian/manifests/stable-slim") == 1


def test_twenty_pulls_at_once_download_once(puller, registry):
    image = runnable()
    name, other = registry.publish(image), registry.publish(image, "other")
    commands = [("run", "--image", name, *SHOW), ("image", "pull", other)] * 10
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [puller.popen(*command, **quiet) for command in commands]
    assert [process.wait() for process in processes] == [0] * 20
    assert [registry.count(layer["digest"]) for layer in image.layers] == [1, 1]
    assert registry.count("manifests/latest") == 1


def test_a_killed_pull_leaves_the_old_image_or_the_new(each_puller, registry):
    def version(mark):
        return Image(*(pack(entry(f"d/{mark}{i}", NOISE[:9000], uid=i)) for i in range(3)))

    def marks():
        [layers] = [i["layers"] for i in each_puller.json("image", "ls") if i["name"] == name]
        assert sorted(os.listdir(each_puller.home / "layers")) == sorted(layers)
        return [os.listdir(each_puller.home / "layers" / layer / "d") for layer in layers]

    def has_reached(pattern):
        return process.poll() is not None or list(each_puller.home.glob(pattern))

    name = registry.publish(version("z"))
    each_puller("image", "pull", name)
    for mark, moment in zip("abc", ["work/*", "work/*/0/d", "work/*/2/d/*"], strict=True):
        before = marks()
        registry.publish(version(mark))
        with each_puller.popen("image", "pull", name, stderr=subprocess.PIPE) as process:
            while not has_reached(moment):
                pass
            process.kill()
            process.stderr.read()
        wait_until(lambda: names(each_puller) and not os.listdir(each_puller.home / "work"))
        assert marks() in (before, [[f"{mark}{i}"] for i in range(3)])


def test_a_pull_that_would_fill_the_disk_downloads_no_layer(puller, registry):
    image = small()
    image.layers[0]["size"] = 2**50
    name = registry.publish(image.seal())
    assert "--max-size" in fails(puller, name)
    assert "disk" in puller("image", "pull", "--max-size", "2000T", name, status=125).stderr
    assert registry.count(image.layers[0]["digest"]) == 0


@pytest.mark.parametrize("content", [NOISE, bytes(300_000)], ids=["download", "unpack"])
def test_a_write_that_fails_leaves_the_old_image(puller, registry, content):
    name = registry.publish(small("old"))
    puller("image", "pull", name)
    registry.publish(Image(pack(entry("new", content))))
    script = 'trap "" XFSZ; ulimit -f 100; exec "$0" image pull "$1"'
    failed = puller.host("sh", "-c", script, puller.program, name, status=125)
    assert "File too large" in failed.stderr
    assert os.listdir(layer_of(puller, name)) == ["old"]
    assert os.listdir(puller.home / "work") == []
    puller("image", "pull", name)


def test_prune_keeps_a_sandboxs_image_when_another_has_its_layers(puller, registry):
    image = runnable()
    used, twin = (registry.publish(image, tag) for tag in ["used", "twin"])
    puller.start("--image", used)
    puller("image", "pull", twin)
    assert puller.json("image", "prune", "--max-size", "0")["removed"] == []


def test_prune_evicts_the_least_recently_used_pulled_images(puller, registry):
    def prune(*options):
        return [
            name.partition("app:")[2] for name in puller.json("image", "prune", *options)["removed"]
        ]

    base = pack(*shell_entries())
    pulled = {}
    for tag in ["busy", "tagged", "used", "old", "new"]:
        noise = random.Random(tag).randbytes(100_000)
        pulled[tag] = registry.publish(Image(base, pack(entry("n", noise))), tag)
        puller("image", "pull", pulled[tag])
        if tag == "busy":
            puller.start("--image", pulled[tag])
    puller("image", "tag", pulled["tagged"], "mine")
    records = {tag: next(puller.home.glob(f"images/*:{tag}.json")) for tag in pulled}
    for second, record in enumerate(records.values()):
        os.utime(record, (second, second))
    puller("run", "--image", pulled["used"], *SHOW)

    assert prune() == []
    size = puller.json("image", "prune")["size"]
    assert prune("--max-size", size - 1) == ["old"]
    assert prune("--max-size", "0") == ["new", "used"]
    assert names(puller) == [pulled["busy"], pulled["tagged"], "mine", "host"]
    assert len(os.listdir(puller.home / "layers")) == 3
