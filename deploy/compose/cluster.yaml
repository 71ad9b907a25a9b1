# Three nodes in mutual backup that let in only users. See docs/deploying.md.
# Routes name the nodes, so classic clients must be on this network. The published ports are gRPC's and the console's.
name: apogee-cluster

x-node: &node
  image: apogee
  pull_policy: never # it is the one that deploy/Dockerfile builds
  command: [serve, --peers, "apogee-1,apogee-2,apogee-3"]
  environment:
    APOGEE_ADMIN_PASSWORD: "${APOGEE_ADMIN_PASSWORD:?make one with: openssl rand -base64 18}"
    APOGEE_CLUSTER_SECRET: "${APOGEE_CLUSTER_SECRET:?make one with: openssl rand -base64 24}"
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  # A node that stops passes its clients on for up to 35 s.
  stop_grace_period: 60s

services:
  apogee-1:
    <<: *node
    ports: ["127.0.0.1:8081:8081", "127.0.0.1:9875:9875"]
    volumes: ["data-1:/var/lib/apogee"]
  apogee-2:
    <<: *node
    ports: ["127.0.0.1:8181:8081", "127.0.0.1:9975:9875"]
    volumes: ["data-2:/var/lib/apogee"]
  apogee-3:
    <<: *node
    ports: ["127.0.0.1:8281:8081", "127.0.0.1:10075:9875"]
    volumes: ["data-3:/var/lib/apogee"]

volumes:
  data-1:
  data-2:
  data-3:
