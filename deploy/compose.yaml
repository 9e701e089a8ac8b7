# hutch at the level full, as an ordinary user with no capability. Load the profile in ./apparmor
# first (on a host without AppArmor, remove its line below), and then:
#
#   docker compose --file deploy/compose.yaml run --rm agent hutch run -- echo hello
name: hutch
services:
  agent:
    image: hutch
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The supervisors of sandboxes that stay need a process 1 that reaps them.
    init: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      - seccomp=seccomp.json
      - apparmor=hutch-container
      - systempaths=unconfined
    volumes:
      - store:/var/lib/hutch
volumes:
  store:
