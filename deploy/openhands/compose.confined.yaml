# OpenHands with hutch at the level confined, for a platform that takes no security option.
#
#   WORKSPACE=~/project docker compose --file deploy/openhands/compose.confined.yaml up --build
name: openhands
services:
  openhands:
    build:
      context: ../..
      dockerfile: deploy/openhands/Dockerfile
    environment:
      SANDBOX_VOLUMES: /workspace:/workspace
      HUTCH_OPENHANDS_PORTS: 21000-21029
      # Dev servers need "host", under which the agent also reaches OpenHands' own port 3000.
      HUTCH_OPENHANDS_OPTIONS: '{"net": "host"}'
    ports:
      - 127.0.0.1:3000:3000
      - 127.0.0.1:21000-21029:21000-21029
    volumes:
      - ${WORKSPACE:?name the folder for the agent}:/workspace
      - ~/.openhands:/.openhands
      - store:/var/lib/hutch
volumes:
  store:
