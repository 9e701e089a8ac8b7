"""hutch image build: instructions, the cache, and errors. See also build_judge.py."""

import gzip
import itertools
import os
import signal
import subprocess
import tarfile
import zlib

import pytest
from build_kit import Builder, link, tarball
from container_kit import container  # noqa: F401
from harness import wait_until
from image_kit import tree_in_sandbox
from test_images import layer_of

pytest_plugins = ["build_kit"]

RANDOM = "cat /proc/sys/kernel/random/uuid"


# ---- Instructions ----


def test_run_has_the_stages_user_folder_variables_and_shell(each_build):
    each_build(
        """FROM base
ARG GIVEN=default HIDDEN=arg
ENV HIDDEN=env
WORKDIR /srv
WORKDIR app
RUN echo "$GIVEN $HIDDEN $(pwd)" >/shell-form && rm /bin/tr
RUN ["/bin/touch", "$GIVEN"]
ENTRYPOINT ["false"]
USER app
WORKDIR /home/app
RUN touch mine
SHELL ["/bin/env", "VIA=shell", "sh", "-c"]
RUN echo $VIA >/tmp/via
""",
        *("--build-arg", "GIVEN=given"),
    )
    script = "cat /shell-form /tmp/via; ls /srv/app; stat -c %u:%g . mine; test ! -e /bin/tr"
    app = each_build.owner(1000, 1001)
    assert each_build.sh(script) == f"given env /srv/app\nshell\n$GIVEN\n{app}\n{app}\n"
    assert each_build.sh("echo ${GIVEN-unset}") == "unset\n"


def test_heredocs(each_build):
    each_build("""FROM base
ARG NAME=world
RUN <<EOF
mkdir /out
# a comment of the shell's
echo "script $NAME" >/out/1
EOF
RUN cat << 'A' >/out/2 && cat <<-B >/out/3
quoted $NAME
A
\ttabs $NAME
\tB
COPY <<FIRST <<"SECOND" /out/
'copied' $NAME
FIRST
copied $NAME
SECOND
USER app
RUN <<EOF
#!/usr/bin/env sh
cat; echo $(( 1 << 2 )) >/tmp/4
EOF
RUN echo $(( 1 << 3 )) >>/tmp/4
""")
    assert each_build.sh("cat /out/* /tmp/4").splitlines() == [
        *("script world", "quoted $NAME", "tabs world", "'copied' world", "copied $NAME", "4", "8")
    ]


def test_settings_go_into_the_config(build):
    build("""ARG BASE=base
FROM --platform=$BUILDPLATFORM ${BASE}
ARG BASE
ARG PORTS="53/UDP 8000-8001"
ENV A=1 B="two words" C=it\\'s
ENV A=2 BEFORE=$A D=${UNSET:-fallback} E=${A:+set} F="${B%% *}" G='$A'
ENV OLD form with spaces
LABEL "the name"=$BASE version=1
MAINTAINER Some One
EXPOSE 80 $PORTS
VOLUME ["/data"]
VOLUME /a /b
STOPSIGNAL SIGINT
HEALTHCHECK --interval=1m30s --timeout=500ms --retries=3 CMD test -e /ok
USER 7:8
CMD ["given"]
ENTRYPOINT ["echo", "was"]
""")
    config = build.record()["config"]
    assert config.pop("Env")[1:] == [
        *("A=2", "B=two words", "C=it's", "BEFORE=1", "D=fallback", "E=set", "F=two", "G=$A"),
        "OLD=form with spaces",
    ]
    timings = {"Interval": 90 * 10**9, "Timeout": 5 * 10**8, "Retries": 3}
    assert config == {
        "Labels": {"the name": "base", "version": "1", "maintainer": "Some One"},
        "ExposedPorts": {"80/tcp": {}, "53/udp": {}, "8000/tcp": {}, "8001/tcp": {}},
        "Volumes": {"/data": {}, "/a": {}, "/b": {}},
        "StopSignal": "SIGINT",
        "Healthcheck": {"Test": ["CMD-SHELL", "test -e /ok"], **timings},
        "User": "7:8",
        "Cmd": ["given"],
        "Entrypoint": ["echo", "was"],
    }
    assert build.hutch("run", "--image", "made").stdout == "was given\n"

    build("FROM made\nENTRYPOINT echo $A\nHEALTHCHECK none\n")
    config = build.record()["config"]
    assert (config["Entrypoint"], config.get("Cmd")) == (["/bin/sh", "-c", "echo $A"], None)
    assert config["Healthcheck"] == {"Test": ["NONE"]}


def test_copy(each_build):
    each_build.write({"a.txt": "a", "b.txt": "b", "c d.md": "c", "tree/sub/deep": "", "tool": ""})
    (each_build.context / "tree/link").symlink_to("/nowhere")
    (each_build.context / "tree/sub").chmod(0o750)
    each_build("""FROM base
WORKDIR /out
COPY *.txt absent* texts/
COPY a.txt renamed
COPY ["c d.md", "."]
COPY --chown=app:staff tree owned/tree
COPY --link --chown=app --chmod=4711 tool /bin/
COPY a.txt /tmp
""")
    tree = ["owned", *(f"owned/tree{name}" for name in ("", "/link", "/sub", "/sub/deep"))]
    texts = ["texts", "texts/a.txt", "texts/b.txt"]
    assert each_build.files("/out") == ["c d.md", *tree, "renamed", *texts]
    staff, app = each_build.owner(1000, 50), each_build.owner(1000, 1001)
    paths = "renamed owned owned/tree/sub /usr/bin/tool /tmp /tmp/a.txt"
    script = f"stat -c '%a %u:%g' {paths}; readlink /bin; readlink owned/tree/link"
    assert each_build.sh(script).splitlines() == [
        *("644 0:0", f"755 {staff}", f"750 {staff}", f"4711 {app}", "1777 0:0", "644 0:0"),
        *("usr/bin", "/nowhere"),
    ]


def test_stages(each_build):
    dockerfile = """FROM base AS first
RUN mkdir -p /made/gone && echo x >/made/one && touch /made/two
RUN rm -r /made/gone && ln -f /made/one /made/two && \\
    chown -R app:app /made && chmod 700 /made && chmod 4700 /made/one
FROM base AS unused
RUN exit 1
FROM scratch AS bare
COPY --from=base / /
FROM BARE
ENV LAST=1
COPY --from=First /made /kept
COPY --from=0 --chown=5 /made/o* /given/
"""
    shown = [line.split("/")[0] for line in each_build(dockerfile).splitlines() if line[0] == "["]
    assert shown == [f"[{number}" for number in (6, 7, 1, 2, 3, 8, 9, 10, 11)]
    assert each_build.files("/kept") == ["one", "two"]
    expected = f"4700 2 {each_build.owner(1000, 1001)}\n4700 1 {each_build.owner(5, 5)}\n"
    assert each_build.sh("stat -c '%a %h %u:%g' /kept/two /given/one") == expected

    each_build(dockerfile, "--target", "first")
    assert each_build.files("/made") == ["one", "two"]
    assert "did you mean first?" in each_build.error(dockerfile, "--target", "frist")


def test_copy_from_keeps_setuid_capability_and_attribute(caller):
    build = Builder(caller("root", debian=False).with_empty_store())
    capability = "\x01\0\0\x02\0\x20" + "\0" * 14
    attributes = {"SCHILY.xattr.user.note": "kept", "SCHILY.xattr.security.capability": capability}
    special = tarball([("special", b"x", {"mode": 0o4755, "pax_headers": attributes})])
    build.write({"special.tar": special})
    build("FROM scratch\nADD special.tar /\nFROM base\nCOPY --from=0 /special /copied\n")
    mode, _, _, values, *_ = tree_in_sandbox(build.hutch, "made")["copied"]
    assert mode == "-rwsr-xr-x"
    assert values == {"user.note": b"kept", "security.capability": capability.encode()[4:]}


def test_add_unpacks_tarballs_and_copy_does_not(each_build):
    hard_link = {"type": tarfile.LNKTYPE, "linkname": "top/file"}
    entries = [("top/file", b"text" * 999, {"uid": 7, "gid": 8}), ("top/same", b"", hard_link)]
    files = {"a.tgz": tarball(entries, "gz"), "b": tarball([("bin/more", b"x", {})], "xz")}
    each_build.write(files | {"plain.tar": "no tarball", "empty": ""})
    each_build("""FROM base
ADD plain.tar a.tgz empty /out/
ADD --chown=app b /
COPY a.tgz /out/
""")
    assert each_build.files("/out") == [
        "a.tgz",
        "empty",
        "plain.tar",
        "top",
        "top/file",
        "top/same",
    ]
    expected = f"3996 2 {each_build.owner(7, 8)}\n1 1 {each_build.owner(1000, 1001)}\n"
    assert each_build.sh("stat -c '%s %h %u:%g' /out/top/same /usr/bin/more") == expected

    each_build.write({"cut.tar": tarball(entries)[:2000]})
    assert "line 2: ADD: cut.tar: " in each_build.error("FROM base\nADD cut.tar /\n")


def test_add_refuses_a_tarball_that_is_damaged_or_cut_short(build):
    plain = tarball([("one", b"1" * 512, {}), ("two", b"2" * 512, {})])
    flipped = [gzip.compress(x, 0).replace(b"2222", b"2223", 1) for x in (plain, plain[:2048])]
    for damaged in [*flipped, plain[:1100]]:
        build.write({"a.tar": damaged})
        assert "damaged or cut short" in build.error("FROM base\nADD a.tar /out/\n")


def test_add_takes_a_tarball_without_an_end_mark_or_gzipped_twice(build):
    plain = tarball([("one", b"1", {})])
    unended = {"a.tar": plain[:1024], "b.tgz": gzip.compress(plain[:1024])}
    build.write(unended | {"c.tgz": gzip.compress(gzip.compress(plain)), "two": "2"})
    printed = build("FROM base\nADD a.tar two /a/\nADD b.tgz /b/\nADD c.tgz /c/\n")
    assert printed.count("lacks tar's end mark") == 2
    assert build.sh("cat /a/one /a/two /b/one /c/one") == "1211"


def test_add_fills_the_holes_of_a_sparse_entry(build):
    content = bytes(200_000) + b"middle" + bytes(200_000)
    source = build.hutch.folder()
    with (source / "holes").open("wb") as file:
        file.seek(200_000)
        file.write(b"middle")
        file.truncate(len(content))
    subprocess.run(["tar", "-C", source, "-Scf", build.context / "a.tar", "holes"], check=True)
    build("FROM scratch\nADD a.tar /\n")
    assert (layer_of(build.hutch, "made") / "holes").read_bytes() == content


def test_a_hard_link_keeps_its_content_when_a_later_source_replaces_its_twin(build):
    build.write({"one/a": "linked\n", "two/a": "other\n"})
    os.link(build.context / "one/a", build.context / "two/b")
    build("FROM base\nCOPY one two /out/\n")
    assert build.sh("cat /out/a /out/b") == "other\nlinked\n"


def test_the_longest_chain_of_stages_named_by_variables_ends_in_an_error(build):
    stages = "".join(f"FROM scratch\nARG A={n}\nCOPY --from=$A / /\n" for n in range(999))
    assert "line 2: USER" in build.error(f"FROM scratch\nUSER a b\n{stages}", "-q")


def test_a_tarball_cannot_ask_for_gigabytes_of_memory(build):
    packed = bytearray(tarball([("file", b"x", {})], "xz"))
    packed[16] = 38  # the dictionary's size in the block's header: 2 GiB
    packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    build.write({"greedy.txz": bytes(packed)})
    printed = build("FROM base\nADD greedy.txz /out/\n", status=None)
    if "sanitize" in os.environ.get("HUTCH_TEST_BUILD", ""):  # which cannot have the limit
        assert build.files("/out") == ["file"]
    else:
        assert "takes over 1 GiB" in printed


def test_mounts_serve_one_command_and_leave_nothing(each_build):
    each_build.write({"src/file": "bound\n", "src/secret": "", ".dockerignore": "**/secret"})
    dockerfile = """FROM base AS tools
RUN echo staged >/tool && chown app /tool && chmod 600 /tool
FROM base
ARG TURN
RUN --mount=type=cache,target=/var/new/cache,sharing=locked \\
    --mount=type=cache,id=/var/new/cache,target=/again,sharing=locked,ro \\
    echo $TURN >>/var/new/cache/turns && cat /again/turns >/seen && \\
    chown app /var/new/cache && chmod 700 /var/new/cache
USER app
RUN --mount=source=src,target=/src --mount=type=bind,from=tools,src=/tool,dst=/opt/tool \\
    --mount=type=tmpfs,target=/scratch,size=1m --mount=type=cache,target=/own,uid=1000 \\
    cat /src/* /opt/tool >/tmp/read && ls /src >>/tmp/read && touch /scratch/a /own/a
USER root
RUN --mount=target=/rw,rw --mount=target=/ro rm /rw/src/file && ! touch /ro/a
"""
    for turn in (1, 2):
        each_build(dockerfile, "--build-arg", f"TURN={turn}")
    assert each_build.sh("cat /seen /tmp/read") == "1\n2\nbound\nstaged\nfile\n"
    assert each_build.sh("ls /").split() == [
        "bin",
        "dev",
        "etc",
        "proc",
        "seen",
        "sys",
        "tmp",
        "usr",
    ]
    assert (each_build.context / "src/file").exists()
    assert len(list(each_build.hutch.home.glob("cache/mount-*"))) == 2

    each_build.hutch("image", "prune")
    each_build(dockerfile, "--build-arg", "TURN=3")
    assert each_build.sh("cat /seen") == "3\n"


def test_a_command_may_change_the_root_folder_and_leave_a_process(each_build):
    each_build("FROM base\nRUN sleep 999 & touch /a; chown app /; chmod 500 /\nRUN mv /a /b\n")
    assert each_build.sh("stat -c '%n %a %u' / /b") == "/ 755 0\n/b 644 0\n"


def test_a_store_of_flat_copies(container):  # noqa: F811
    build = Builder(container(profile="hutch", unmask=("/proc", "/sys")))
    build.write({"file": "copied\n"})
    dockerfile = f"""FROM base
COPY file /
RUN --mount=type=cache,target=/cache --mount=target=/src cat /file /src/file >/both && rm /file
COPY file /bin/
RUN {RANDOM} >/stamp
"""
    assert "each sandbox copies its image" in build(dockerfile)
    assert build.sh("cat /both /usr/bin/file") == "copied\n" * 3
    assert build.sh("ls /").split() == [
        "bin",
        "both",
        "dev",
        "etc",
        "proc",
        "stamp",
        "sys",
        "tmp",
        "usr",
    ]
    assert build(dockerfile).count("  cached\n") == 4


# ---- Options and files ----


def test_options(build):
    build.write({"ci/other": "FROM base\nARG A\nRUN echo shown-$A\nCOPY . /out\n", "left": ""})
    build.write({"ci/other.dockerignore": "ci\nleft", ".dockerignore": "*", "kept": ""})
    options = ["-f", build.context / "ci/other", "-t", "second", "--build-arg", "A"]
    printed = build(None, *options, "--build-arg", "SPARE=1", env={"A": "mine"})
    assert "shown-mine\n" in printed
    assert "--build-arg SPARE was not used" in printed
    assert build.files("/out") == [".dockerignore", "kept"]
    assert {image["name"] for image in build.hutch.json("image", "ls")} >= {"made", "second"}

    proxy = ["--build-arg", "http_proxy=http://given"]
    quiet = "FROM base\nRUN echo noise; echo $http_proxy >/proxy\n"
    assert build(None, "-q", "-f", "-", *proxy, input=quiet) == ""
    assert build.sh("cat /proxy; echo ${http_proxy-unset}") == "http://given\nunset\n"
    assert build("FROM base\nRUN echo why; exit 3", "-q", status=125).startswith("why\n")
    assert "--timeout limit" in build.error("FROM base\nRUN sleep 999", "--timeout", "0.2")


def test_dockerignore(build):
    kept = ["README.md", "docs/keep/a.md", "src/a.c", "src/top.md", "x/temp/y/z"]
    ignored = ["a.md", "docs/b", "docs/other/c", "src/a.o", "a.o", ".git/HEAD", "temp1/a"]
    patterns = (
        "# note\n*.md\n!README.md\n/docs/\n!docs/keep\n**/*.o\n .git \ntemp?\n.docker*\nDock*"
    )
    build.write(dict.fromkeys(kept + ignored, ""))
    build.write({".dockerignore": "\ufeff" + patterns.replace("\n", "\r\n")})
    build("FROM base\nCOPY . /out\n")
    assert build.sh("cd /out; find * -type f | sort").split() == kept
    assert (
        build.sh("ls -A /out /out/docs") == "/out:\nREADME.md\ndocs\nsrc\nx\n\n/out/docs:\nkeep\n"
    )
    assert "a.md is left out by .dockerignore" in build.error("FROM base\nCOPY a.md /\n")


def test_a_dockerfile_as_people_save_it_builds_like_a_clean_one(build):
    clean = """FROM base AS one
ENV A=1 \\
    B=2
RUN echo $A \\
    $B >/joined
COPY <<END /document
text
END
CMD ["cat", "/joined", "/document"]
"""
    build(clean)
    expected = build.record()
    assert build.hutch("run", "--image", "made").stdout == "1 2\ntext\n"
    lower = clean
    for word in ("FROM", "AS", "ENV", "RUN", "COPY", "CMD"):
        lower = lower.replace(word, word.lower())
    for variant in [
        "\ufeff" + clean.replace("\n", "\r\n"),
        lower.rstrip(),
        clean.replace("\\\n", "\\ \t\n  # a comment \\\n\n"),
        "\ufeff# syntax=docker/dockerfile:1\n# escape=`\n\n" + clean.replace("\\", "`"),
        b"# caf\xe9\n\n\t" + clean.replace("RUN ", "  RUN\t").encode(),
    ]:
        build(variant)
        assert build.record() == expected, variant


# ---- The cache ----


def test_the_cache_follows_what_a_step_reads(build):
    build.write({"in/a": "1", "bound": "1", "other": "1", ".dockerignore": "in/*.log"})
    dockerfile = f"""FROM base
COPY <<EOF /document
text
EOF
COPY in /in
ARG A=1
RUN {RANDOM} >/stamp
RUN --mount=source=bound,target=/bound cat /bound >/was-bound
"""

    def cached(*options):
        return build(dockerfile, *options).count("  cached\n")

    assert cached() == 0
    stamp = build.sh("cat /stamp")
    build.write({"in/a.log": "", "other": "2"})
    os.utime(build.context / "in/a", (1, 1))
    dockerfile = "# more lines\nFROM base\nWORKDIR /elsewhere\n" + dockerfile
    assert cached("--build-arg", "https_proxy=http://elsewhere") == 4
    assert build.sh("cat /stamp") == stamp

    build.write({"bound": "2"})
    assert cached() == 3
    assert cached("--build-arg", "A=2") == 2
    for change in [
        lambda: build.write({"in/a": "2"}),
        lambda: (build.context / "in/a").chmod(0o755),
        lambda: (build.context / "in/a").rename(build.context / "in/b"),
        lambda: (build.context / "in/empty").mkdir(),
    ]:
        change()
        assert cached() == 1
    assert build.sh("cat /in/b /was-bound") == "22"

    stamp = build.sh("cat /stamp")
    assert (cached("--no-cache"), cached()) == (0, 4)
    assert build.sh("cat /stamp") != stamp
    dockerfile = dockerfile.replace("text", "other text")
    assert cached() == 0


def test_user_folder_shell_and_environment_are_part_of_a_commands_key(build):
    settings = ["LABEL a=b", "USER app", "WORKDIR /tmp", "ENV A=1", 'SHELL ["sh", "-ec"]']
    for setting in settings:
        assert "cached" not in build(f"FROM base\n{setting}\nRUN true\n")
    assert "cached" in build("FROM base\nEXPOSE 80\nRUN true\n")


def test_a_killed_build_keeps_the_old_image_and_its_finished_steps(each_build):
    hutch = each_build.hutch
    each_build("FROM base\nRUN echo old >/version\n")
    start = "FROM base\nRUN echo new >/version\n"
    arguments = each_build.arguments(start + "RUN echo waiting-$((1+1)); sleep 999\n")
    with hutch.popen(*arguments, stderr=subprocess.PIPE) as process:
        assert b"waiting-2\n" in iter(process.stderr.readline, b"")
        process.kill()
        process.stderr.read()
    wait_until(lambda: hutch.json("ls") == [])
    assert each_build.sh("cat /version") == "old\n"
    assert "  cached\n" in each_build(start)
    assert each_build.sh("cat /version") == "new\n"
    assert not list(hutch.home.glob("work/*"))


def test_builds_at_once_all_succeed(build):
    mounts = [f"--mount=type=cache,target=/{name},sharing=locked" for name in "ab"]
    processes = []
    for name, order in (("one", mounts), ("two", mounts[::-1]), ("three", mounts)):
        build.write({name: f"FROM base\nRUN {' '.join(order)} touch /a/x /done\nRUN ls /done\n"})
        arguments = build.arguments(None, "-q", "-f", build.context / name)
        processes.append(build.hutch.popen(*arguments))
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert build.sh("ls /done") == "/done\n"


# ---- Errors ----

REFUSED_AT_ONCE = {
    "ONBUILD RUN true": "the instruction ONBUILD is not supported",
    "COPPY a b": "did you mean COPY?",
    "COPY --parents a b": "COPY does not support --parents",
    "RUN --security=insecure true": "RUN does not support --security",
    "CMD": "CMD needs an argument",
    "FROM base one two": "write FROM IMAGE",
    "RUN <<EOF\nEO": "the heredoc never ends",
    "LABEL a=caf\udce9": "save the file as UTF-8",
}
REFUSED_IN_TURN = {
    "RUN exit 3": "RUN: the command ended with status 3",
    'RUN ["absent"]': "status 127",
    "RUN --mount=type=secret,id=a true": "and not secret",
    "RUN --mount=type=cache true": "needs a target=",
    "COPY absent /": "absent is not in the build's folder",
    "COPY Dockerfile": "and then a destination",
    "COPY Dockerfile Dockerfile /one": "end the destination with a /",
    "COPY . /etc/passwd": "/etc/passwd is a file",
    "WORKDIR /etc/passwd": "/etc/passwd is a file",
    "COPY --chown=nobody Dockerfile /": "/etc/passwd has no 'nobody'",
    "COPY --chmod=+x Dockerfile /": "an octal mode",
    "COPY --from=0 / /": "must name a stage before this one",
    "ADD git@example.test:a.git /": "a git repository is not supported",
    "ENV A=1 B": "'B' is not NAME=VALUE",
    'ENV A="open': 'a closing " is missing',
    "ENV A ${B:?give B}": "B: give B",
    "EXPOSE http": "is not a port",
    "EXPOSE 1-60000": "over 4096 ports",
    "SHELL bash": "takes a JSON list",
    "HEALTHCHECK true": "takes NONE, or CMD",
    "FROM host": "has no layers",
    "FROM --platform=linux/s390x base": "builds only for",
}


def test_errors_name_their_line_and_make_no_image(build):
    for line, expected in (REFUSED_AT_ONCE | REFUSED_IN_TURN).items():
        text = f"FROM base\n# a comment\nLABEL a=\\\nb\n{line}\n".encode(errors="surrogateescape")
        printed = build(text, status=125)
        assert "Dockerfile: line 5: " in printed
        assert expected in printed
        assert printed.startswith("hutch: ") == (line in REFUSED_AT_ONCE)
    assert "line 1: only ARG may come before" in build.error("RUN true\nFROM base")
    assert "no FROM line" in build.error("")
    assert "save it as UTF-8" in build.error("FROM base\n".encode("utf-16"))
    assert "over 4 MiB" in build.error("#" * 9_000_000)
    assert "expands to over 1 MiB" in build.error("FROM base\nARG A=a\n" + "ARG A=$A$A\n" * 30)
    trimming = "FROM base\nARG A=a\n" + "ARG A=$A$A\n" * 12 + "ARG B=${A##*${A}b}"
    assert "A is too long to trim" in build.error(trimming)
    wide = "FROM base\nARG A=a\n" + "ARG A=$A$A\n" * 19 + "LABEL" + " a=$A" * 4000
    assert "over 64 MiB in all" in build.error(wide)
    assert [image["name"] for image in build.hutch.json("image", "ls")].count("made") == 0


# ---- A hostile context ----


@pytest.fixture
def secret(each_build):
    """A file outside the context, which the caller can read and write."""
    return each_build.hutch.folder({"secret": "TOP-SECRET"}) / "secret"


def test_no_link_leads_out_of_the_context_or_the_image(each_build, secret):
    context, outside = each_build.context, secret.parent
    each_build.write({"colon:/file": "", "evil.tar": tarball([link("l", str(outside))])})
    for name, target in {"abs": outside, "rel": f"../{outside.name}", "colon:/a": outside}.items():
        (context / name).symlink_to(target)
    base = f"FROM base\nRUN ln -s {outside} /out && ln -sf {secret} /etc/group\n"
    for line in [
        *(f"COPY {path}/secret /" for path in ("abs", "rel", f"../{outside.name}", outside)),
        "RUN --mount=source=abs,target=/m cat /m/secret",
        "RUN --mount=source=colon,target=/a:/m cat /m/secret",
        "FROM base\nCOPY --from=0 /out/secret /",
    ]:
        printed = each_build(base + line, status=125)
        assert "is not in" in printed or "cannot have a ':'" in printed
        assert "TOP-SECRET" not in printed

    each_build.write({"over.tar": tarball([("l/secret", b"2", {}), ("../../up", b"3", {})])})
    each_build(base + "COPY colon:/file /out/secret\nADD evil.tar over.tar /x/\nCOPY a*/* /got/\n")
    assert each_build.sh(f"cat {secret} /x/up; ls /got") == "23"
    assert [path.read_text() for path in outside.iterdir()] == ["TOP-SECRET"]


def test_the_dockerfile_and_dockerignore_cannot_be_links_that_lead_out(build):
    secret = build.hutch.folder({"secret": "TOP-SECRET x"}) / "secret"
    assert "TOP-SECRET" in build.error(None, "-f", secret)
    dockerfile = build.context / "Dockerfile"
    dockerfile.symlink_to(secret)
    (build.context / "ci").symlink_to(secret.parent)
    for options in ([], ["-f", "Dockerfile"], ["-f", build.context / "ci/secret"]):
        assert "a link leads out" in build.error(None, *options, cwd=build.context)
    dockerfile.unlink()
    os.mkfifo(dockerfile)
    assert "not a plain file" in build.error(None)

    dockerfile.unlink()
    dockerfile.symlink_to("inner")
    build.write({"inner": "FROM base\n"})
    build(None)
    (build.context / ".dockerignore").symlink_to(secret)
    assert "a link leads out" in build.error(None)


def test_a_bound_file_that_becomes_a_link_at_any_moment_leads_nowhere(build):
    decoy = build.hutch.folder({"secret": "DECOY\n"})
    arguments = build.arguments("FROM base\nRUN --mount=source=bound,target=/m cat /m/secret\n")
    bound = build.context / "bound"

    def swapped_after(look):
        """What the build prints; None if it looks at the file less often."""
        bound.unlink(missing_ok=True)
        bound.write_text("plain")
        log = build.hutch.folder({"log": ""}) / "log"
        stop = f"inject=newfstatat:signal=STOP:when={look}"
        command = ["strace", "-o", log, "-P", "bound", "-e", stop, build.hutch.program, *arguments]
        options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        with build.hutch.spawn(command, {"ASAN_OPTIONS": "detect_leaks=0"}, **options) as tracer:
            wait_until(lambda: "stopped by" in log.read_text() or tracer.poll() is not None, 60)
            if tracer.returncode is not None:
                return None
            bound.unlink()
            bound.symlink_to(decoy)
            os.killpg(tracer.pid, signal.SIGCONT)
            return tracer.stderr.read()

    printed = "".join(itertools.takewhile(bool, map(swapped_after, itertools.count(1))))
    assert "changed meanwhile" in printed
    assert "DECOY" not in printed


def test_a_context_that_becomes_a_link_during_the_build_is_not_followed(build):
    decoy = build.hutch.folder({"secret": ""})
    arguments = build.arguments(None, "-f", "-")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with build.hutch.popen(*arguments, **pipes) as builder:
        builder.stdin.write("#" * 2_000_000)  # more than a pipe holds, so the build has begun
        moved = build.context.rename(build.hutch.folder() / "moved")
        build.context.symlink_to(decoy)
        printed = builder.communicate("\nFROM base\nCOPY secret /\n")[1]
    build.context.unlink()
    moved.rename(build.context)
    assert builder.returncode == 125
    assert "symbolic link" in printed


def test_a_context_that_holds_the_store_is_copied_without_it(build):
    build.context = build.hutch.home.parent
    (build.context / "Dockerfile").write_text("FROM base\nCOPY . /out\n")
    build.hutch("image", "build", "-t", "made", build.context)
    assert build.files("/out") == ["Dockerfile"]
