# An image with hutch in it, which runs as an ordinary user. From the top of the checkout:
#
#   docker build --file deploy/Dockerfile --tag hutch .
#
# Under `docker run` with no flags it gives the level confined; compose.yaml has the flags for full.
ARG BASE=debian:bookworm-slim
ARG BUILD_BASE=$BASE

FROM $BUILD_BASE AS build
COPY . /src
RUN bash -ec '. /src/scripts/common.sh; build build; cmake --install build --prefix /out --strip'

FROM $BASE
# hutch's libraries, then what `hutch image bootstrap` runs.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        libarchive13 libcap2 libcjson1 libgit2-1.5 libmnl0 libnl-route-3-200 libslirp0 \
        ca-certificates debian-archive-keyring mmdebstrap mount \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out /usr/local

# A range of ids would be of no use without CAP_SETUID, so the user gets none. The store is a volume
# because the container's own files are an overlay, which cannot hold another's writable layer.
ENV HUTCH_HOME=/var/lib/hutch
RUN useradd --create-home --uid 1000 --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 agent \
    && install --directory --owner agent --group agent --mode 700 "$HUTCH_HOME"
VOLUME $HUTCH_HOME
USER 1000:1000
WORKDIR /home/agent
CMD ["hutch", "doctor"]
