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
# The packages that hold the libraries which the programs need.
RUN bash -o pipefail -c "ldd /out/bin/* /out/libexec/hutch/* \
    | sed -n 's|^\s*\(\S*\) => .*|*/\1|p' | sort -u | xargs dpkg-query --search \
    | cut -d: -f1 | sort -u >/packages"

FROM $BASE
COPY --from=build /packages /tmp/
# The four that are named here are for `hutch image bootstrap`.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs apt-get install --yes --no-install-recommends \
        ca-certificates debian-archive-keyring mmdebstrap mount </tmp/packages \
    && rm -rf /var/lib/apt/lists/* /tmp/packages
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
