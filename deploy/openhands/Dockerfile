# OpenHands' own image with hutch in it, which runs as an ordinary user. compose.yaml builds it.
ARG BASE=docker.openhands.dev/openhands/openhands:0.62

FROM $BASE AS build
COPY scripts/common.sh /src/scripts/
RUN bash -ec '. /src/scripts/common.sh; install_packages "${product_packages[@]}"'
COPY . /src
RUN python -m pip wheel --quiet --no-deps --wheel-dir /wheels /src

FROM $BASE
# For `hutch image bootstrap`. A confined agent has only this image's programs: add them to PACKAGES.
ARG PACKAGES="git procps"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates debian-archive-keyring mmdebstrap mount $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,from=build,source=/wheels,target=/wheels \
    python -m pip install --quiet --no-deps /wheels/*.whl && hutch openhands install

# The agent's files get this id, so make it yours. Only the group openhands can read /app.
ARG UID=1000
ENV HUTCH_HOME=/var/lib/hutch
RUN useradd --create-home --uid "$UID" --groups openhands \
        --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 agent \
    && install --directory --owner agent --group agent --mode 700 "$HUTCH_HOME" /.openhands /workspace
VOLUME $HUTCH_HOME
USER agent

ENV RUNTIME=native SANDBOX_LOCAL_RUNTIME_URL=http://localhost WORKSPACE_BASE=""
# The base's entrypoint needs root, to join the group of docker.sock.
ENTRYPOINT []
CMD ["uvicorn", "openhands.server.listen:app", "--host", "0.0.0.0", "--port", "3000"]
