"""Small projects for tests/build_judge.py, in the styles of real ones."""

from build_kit import link, tarball

PYTHON_SERVICE = """\
ARG BASE=debian
FROM ${BASE}
ENV PYTHONDONTWRITEBYTECODE=1 \\
    PYTHONUNBUFFERED=1 \\
    VIRTUAL_ENV=/opt/venv
ENV PATH="$VIRTUAL_ENV/bin:$PATH"
ARG UID=10001
RUN useradd --create-home --shell /usr/sbin/nologin --uid "${UID}" service
RUN --mount=type=bind,source=requirements.txt,target=/tmp/requirements.txt \\
    python3 -m venv --without-pip $VIRTUAL_ENV && cp /tmp/requirements.txt $VIRTUAL_ENV/
WORKDIR /app
COPY --chown=service:service . .
USER service
RUN python -m shop >/home/service/greeting
EXPOSE 8000
CMD ["python", "-m", "shop"]
"""

REPOSITORY_TASK = """\
FROM debian AS environment
ARG DEBIAN_FRONTEND=noninteractive
ENV TZ=Etc/UTC
COPY ./setup_env.sh /root/
RUN sed -i -e 's/\\r$//' /root/setup_env.sh
RUN /bin/bash -c "source ~/.bashrc && /root/setup_env.sh"
RUN echo "source /opt/env/activate" > /root/.bashrc

FROM environment
COPY ./setup_repo.sh /root/
COPY upstream /testbed
RUN /bin/bash /root/setup_repo.sh
WORKDIR /testbed/
"""
SETUP_REPOSITORY = """\
set -euxo pipefail
export GIT_AUTHOR_DATE='2020-01-01T00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00Z'
git config --global user.name Task
git config --global user.email task@example.test
cd /testbed
git init -q -b main && git add . && git commit -qm Start
chmod -R 777 /testbed
"""

TERMINAL_TASK = """\
# The agent must find which account owns the archive.
FROM debian
WORKDIR /app
RUN apt-get update && apt-get install -y --no-install-recommends \\
    jq \\
    # for the tests
    tree \\
    && rm -rf /var/lib/apt/lists/*
COPY task-deps/ ./
COPY task-deps/generate.py /tmp
RUN python3 /tmp/generate.py | jq -S . > data.json && rm /tmp/generate.py generate.py
RUN mkdir -p /protected && mv answer.txt /protected && chmod 000 /protected/answer.txt && \\
    chown 4242:4242 /protected && chmod 2710 /protected && mkfifo /app/queue
"""

COMPILED_TO_SCRATCH = """\
FROM debian AS build
WORKDIR /src
COPY go.mod go.su[m] ./
COPY cmd/ cmd/
RUN --mount=type=cache,target=/var/cache/apt \\
    mkdir -p /out/data && cat cmd/*/main.go go.mod | gzip -n >/out/server && chmod 555 /out/server

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /etc/passwd /etc/group /etc/
COPY --from=build /usr/share/zoneinfo/Europe /zoneinfo
COPY --from=build --chown=65532:65532 /out/ /
USER 65532:65532
ENTRYPOINT ["/server"]
"""

NODE_APPLICATION = """\
FROM debian AS common
RUN groupadd --gid 1000 node && useradd --uid 1000 --gid node --create-home node
WORKDIR /usr/src/app

FROM common AS deps
COPY package*.json ./
RUN mkdir -p node_modules/.bin node_modules/pad && cp package.json node_modules/pad/cli.js \\
 && ln -s ../pad/cli.js node_modules/.bin/pad && ln node_modules/pad/cli.js node_modules/pad/x.js

FROM deps AS test
RUN false

FROM deps AS builder
COPY . .
RUN mkdir dist && cat src/*.ts src/*/*.ts > dist/main.js && find . | sort > dist/seen

FROM common
ENV NODE_ENV production
COPY --from=deps /usr/src/app/node_modules ./node_modules
COPY --from=builder --chown=node:node /usr/src/app/dist ./dist
USER node
EXPOSE 3000/tcp 9229
CMD node dist/main.js
"""

DATABASE_SERVER = """\
FROM debian
RUN set -eux; \\
\tgroupadd -r store --gid=999; \\
# the home must exist before the first start
\tuseradd -r -g store --uid=999 --home-dir=/var/lib/store --shell=/bin/bash store; \\
\tinstall --verbose --directory --owner store --group store --mode 1777 /var/lib/store
ENV STORE_MAJOR 16
ENV PATH $PATH:/usr/lib/store/$STORE_MAJOR/bin
ENV DATA /var/lib/store/data
RUN mkdir /docker-entrypoint-init.d && install -d -o store -g store -m 3777 /run/store "$DATA"
VOLUME /var/lib/store/data
COPY docker-entrypoint.sh ensure-init.sh /usr/local/bin/
RUN ln -sT ensure-init.sh /usr/local/bin/enforce-init.sh
ENTRYPOINT ["docker-entrypoint.sh"]
STOPSIGNAL SIGINT
HEALTHCHECK --interval=30s --timeout=3s --retries=5 CMD ensure-init.sh || exit 1
EXPOSE 5432
CMD ["store"]
"""

DEVELOPMENT_CONTAINER = """\
FROM debian
ARG USERNAME=dev
ARG USER_UID=1000
ARG USER_GID=$USER_UID
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN groupadd --gid $USER_GID $USERNAME \\
    && useradd --uid $USER_UID --gid $USER_GID -m $USERNAME \\
    && echo $USERNAME ALL=\\(root\\) NOPASSWD:ALL > /etc/sudoers.d/$USERNAME \\
    && chmod 0440 /etc/sudoers.d/$USERNAME
USER $USERNAME
COPY --chown=${USERNAME}:${USERNAME} dotfiles/ /home/${USERNAME}/
RUN mkdir -p ~/.cache/{pip,npm} && echo "$HOME $(id) $(umask)" | tee ~/who && [[ -O ~/who ]]
"""

VENDORED_TARBALLS = """\
FROM debian
LABEL org.opencontainers.image.title="A tool chain" \\
      org.opencontainers.image.version="2.1"
ARG VERSION=2.1
ADD tool-${VERSION}.tar.gz /opt/
ADD overlay.tar.xz /
ADD notes.txt /opt/docs/NOTES
COPY tool-${VERSION}.tar.gz /usr/src/
ENV TOOL_HOME=/opt/tool-${VERSION:-0}
RUN ["ln", "-s", "/opt/tool-2.1/bin/tool", "/usr/local/bin/tool"]
WORKDIR $TOOL_HOME
WORKDIR ../work
"""
TOOL = [
    ("tool-2.1", None, {"uid": 500, "gid": 500}),
    ("tool-2.1/bin", None, {"mode": 0o750}),
    ("tool-2.1/bin/tool", b"#!/bin/sh\n", {"mode": 0o4755, "uid": 500}),
    link("tool-2.1/latest", "bin/tool"),
]

SLIMMED_CI_IMAGE = """\
from debian\r
run apt-get update -qq \\\r
 && apt-get install -qq -y --no-install-recommends make\r
run SUDO_FORCE_REMOVE=yes dpkg --purge sudo\r
run rm -rf /usr/share/doc /usr/share/man /var/lib/apt/lists && mkdir -p /usr/share/man/man1\r
run mv /usr/share/common-licenses /licenses && rm /etc/issue && mkdir /etc/issue\r
copy Makefile /build/\r
run make -C /build install\r
cmd ["make"]\r
"""

WEB_SERVER = """\
# escape=`
FROM debian
ENV ROOT=/var/www/html `
    GREETING="hello, world"
COPY rootfs/ /
COPY ["site/about us.html", "site/index.html", "${ROOT}/"]
COPY site/*/*.css site/img $ROOT/static/
COPY --chmod=755 start /bin/start
COPY --chown=www-data --chmod=640 site/index.html $ROOT/private/copy.html
RUN chown -R www-data:www-data $ROOT/static && `
    ln -sf /dev/stdout /var/www/access.log && echo "$GREETING" >$ROOT/greeting
EXPOSE 80 443 53/udp
ENTRYPOINT start --foreground
"""


def files(*names):
    return {name: f"# {name}\n" for name in names}


PROJECTS = {
    "python-service": files("requirements.txt", "shop/__pycache__/a.txt", ".env", ".git/HEAD")
    | {
        "Dockerfile": PYTHON_SERVICE,
        "shop/__main__.py": "import sys; print(sys.prefix)\n",
        ".dockerignore": "**/__pycache__\n.env\n.git\nDockerfile*\n",
    },
    "repository-task": files("upstream/setup.py", "upstream/lib/core.py")
    | {
        "Dockerfile": REPOSITORY_TASK,
        "setup_env.sh": "mkdir /opt/env\r\necho $DEBIAN_FRONTEND >/opt/env/activate\r\n",
        "setup_repo.sh": SETUP_REPOSITORY,
    },
    "terminal-task": files("task-deps/answer.txt", "task-deps/logs/.hidden")
    | {"Dockerfile": TERMINAL_TASK, "task-deps/generate.py": "print([1, 2])\n"},
    "compiled-to-scratch": files("go.mod", "go.sum", "cmd/server/main.go")
    | {"Dockerfile": COMPILED_TO_SCRATCH},
    "node-application": files("package.json", "package-lock.json", "src/a.ts", "src/lib/b.ts")
    | files("node_modules/stale/index.js", "src/lib/b.test.js", "README.md", "LICENSE.md")
    | {
        "Dockerfile": NODE_APPLICATION,
        ".dockerignore": "node_modules\n**/*.test.js\n*.md\n!LICENSE.md\n",
    },
    "database-server": files("docker-entrypoint.sh", "ensure-init.sh")
    | {"Dockerfile": DATABASE_SERVER},
    "development-container": files("dotfiles/.bashrc", "dotfiles/.config/git/ignore")
    | {"Dockerfile": DEVELOPMENT_CONTAINER},
    "vendored-tarballs": files("notes.txt")
    | {
        "Dockerfile": VENDORED_TARBALLS,
        "tool-2.1.tar.gz": tarball(TOOL, "gz"),
        "overlay.tar.xz": tarball([("etc/motd", b"new\n", {}), ("tmp/a/b", b"", {})], "xz"),
    },
    "slimmed-ci-image": {
        "Dockerfile": SLIMMED_CI_IMAGE,
        "Makefile": "install:\n\tinstall -D -m 700 Makefile /usr/local/share/ci/rules\n",
    },
    "web-server": files("site/about us.html", "site/index.html", "site/css/a.css", "start")
    | files("site/img/icons/b.svg", "rootfs/etc/web/web.conf", "rootfs/etc/profile")
    | {"Dockerfile": WEB_SERVER},
}
