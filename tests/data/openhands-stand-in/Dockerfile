# Stands in for OpenHands' own image where no registry can be reached. It has that image's layout,
# users and variables, with the release from PyPI, and lacks its web page and its entrypoint.
FROM debian
ARG VERSION=0.62.0
# That image has the libraries of its day. With today's, the web server does not start.
ARG DAY=2025-11-12
RUN --mount=type=cache,target=/root/.cache \
    python3 -m venv /tmp/uv && /tmp/uv/bin/pip install --quiet uv \
    && python3 -m venv /app/.venv \
    && export VIRTUAL_ENV=/app/.venv SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
        UV_LINK_MODE=copy PATH="/tmp/uv/bin:$PATH" \
    && uv pip install --quiet --exclude-newer "$DAY" "openhands-ai==$VERSION" \
    && uv pip uninstall --quiet openhands-ai \
    && uv pip install --quiet --no-deps --target /app "openhands-ai==$VERSION" \
    && rm -rf /tmp/uv /app/bin /app/third_party /app/*.dist-info \
    && groupadd --gid 42420 openhands \
    && useradd --no-log-init --create-home --uid 42420 --gid 42420 openhands \
    && mkdir /.openhands /opt/workspace_base \
    && chown -R openhands: /app /opt/workspace_base && chmod -R 770 /app /opt/workspace_base
COPY --chown=openhands:openhands --chmod=770 microagents /app/microagents
ENV VIRTUAL_ENV=/app/.venv PATH=/app/.venv/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    PYTHONPATH=/app RUN_AS_OPENHANDS=true SANDBOX_USER_ID=0 USE_HOST_NETWORK=false \
    SANDBOX_LOCAL_RUNTIME_URL=http://host.docker.internal WORKSPACE_BASE=/opt/workspace_base \
    FILE_STORE=local FILE_STORE_PATH=/.openhands INIT_GIT_IN_EMPTY_WORKSPACE=1 SERVE_FRONTEND=false
WORKDIR /app
ENTRYPOINT ["false"]
CMD ["uvicorn", "openhands.server.listen:app", "--host", "0.0.0.0", "--port", "3000"]
