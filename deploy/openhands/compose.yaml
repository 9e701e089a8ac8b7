# OpenHands with hutch at the level full: an ordinary user, no capability and no docker.sock. Load
# the profile in ../apparmor first (on a host without AppArmor, remove its line below), and then:
#
#   WORKSPACE=~/project docker compose --file deploy/openhands/compose.yaml up --build
name: openhands
services:
  openhands:
    build:
      context: ../..
      dockerfile: deploy/openhands/Dockerfile
    init: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      - seccomp=../seccomp.json
      - apparmor=hutch-container
      - systempaths=unconfined
    devices:
      - /dev/net/tun
    environment:
      SANDBOX_VOLUMES: /workspace:/workspace
      # A conversation takes three: one for the editor, and two for dev servers.
      HUTCH_OPENHANDS_PORTS: 21000-21029
      # Any option of a sandbox. With this one, a missing flag is an error that names it.
      HUTCH_OPENHANDS_OPTIONS: '{"level": "full"}'
    ports:
      - 127.0.0.1:3000:3000
      - 127.0.0.1:21000-21029:21000-21029
    volumes:
      - ${WORKSPACE:?name the folder for the agent}:/workspace
      - ~/.openhands:/.openhands
      - store:/var/lib/hutch
volumes:
  store:
