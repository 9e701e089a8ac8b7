# The image of the gateway's and Ray's pods. From the top of the checkout:
#
#   docker build --file deploy/kubernetes/Dockerfile --tag registry.example.com/hutch .
ARG BASE=debian:trixie-slim

FROM $BASE AS python
# mmdebstrap, mount and the keys are for `hutch image bootstrap`, and wget for KubeRay's probes.
# A confined sandbox has only this image's programs: add them to PACKAGES.
ARG PACKAGES="curl git procps"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates debian-archive-keyring mmdebstrap mount python3-venv wget $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
# Ray's version and Python's must be those of the programs that connect to the cluster.
ARG RAY="ray[default,client]==2.61.0"
RUN python3 -m venv /opt/hutch && /opt/hutch/bin/pip install --quiet --no-cache-dir "$RAY"

FROM python AS build
COPY scripts/common.sh /src/scripts/
RUN bash -ec '. /src/scripts/common.sh; install_packages "${product_packages[@]}"'
COPY . /src
RUN /opt/hutch/bin/pip wheel --quiet --no-deps --wheel-dir /wheels /src

FROM python
RUN --mount=type=bind,from=build,source=/wheels,target=/wheels \
    /opt/hutch/bin/pip install --quiet --no-cache-dir "$(echo /wheels/*.whl)[ray,serve]"
RUN useradd --create-home --uid 1000 --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 agent
# The top of a pod's volume is root's, and a store must be its user's own.
ENV PATH=/opt/hutch/bin:$PATH HUTCH_HOME=/var/lib/hutch/store
RUN install --directory --owner agent --group agent /var/lib/hutch
USER 1000:1000
WORKDIR /home/agent
CMD ["hutch", "doctor"]
