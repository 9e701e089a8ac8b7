# The usual way to run OpenHands, to compare with compose.yaml. Whoever holds docker.sock is root on
# the host.
name: openhands
services:
  openhands:
    image: docker.openhands.dev/openhands/openhands:0.62
    environment:
      SANDBOX_RUNTIME_CONTAINER_IMAGE: docker.openhands.dev/openhands/runtime:0.62-nikolaik
      SANDBOX_VOLUMES: ${WORKSPACE:?name the folder for the agent}:/workspace
    extra_hosts:
      - host.docker.internal:host-gateway
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      - ~/.openhands:/.openhands
