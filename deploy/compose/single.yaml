# One node that lets in only users. See docs/deploying.md.
name: apogee

services:
  apogee:
    image: apogee
    pull_policy: never # it is the one that deploy/Dockerfile builds
    command: [serve]
    environment:
      APOGEE_ADMIN_PASSWORD: "${APOGEE_ADMIN_PASSWORD:?make one with: openssl rand -base64 18}"
      # Where classic clients are sent to find the broker. For those in other containers, give apogee.
      APOGEE_ADVERTISE: ${APOGEE_ADVERTISE:-127.0.0.1}
    ports:
      - 127.0.0.1:9876:9876
      - 127.0.0.1:10909:10909
      - 127.0.0.1:10911:10911
      - 127.0.0.1:8081:8081
      - 127.0.0.1:9875:9875
    volumes: ["data:/var/lib/apogee"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 60s

volumes:
  data:
