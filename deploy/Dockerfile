# From the repository's root: docker build -f deploy/Dockerfile -t apogee .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# With .git, from which Go takes the version and the commit.
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags '-s -w' -o /out/apogee ./cmd/apogee \
    && deploy/write-notices /out/THIRD-PARTY-NOTICES \
    && mkdir /out/data

# Alpine has wget for the health check, and a shell for the operator.
FROM alpine:3.22
COPY --from=build /out/apogee /usr/local/bin/apogee
COPY --from=build /src/LICENSE /out/THIRD-PARTY-NOTICES /usr/share/licenses/apogee/
# A new volume takes its owner from this directory.
COPY --from=build --chown=10911:10911 /out/data /var/lib/apogee
USER 10911:10911
VOLUME /var/lib/apogee
# On this address Apogee starts only with APOGEE_ADMIN_PASSWORD, or --insecure.
ENV APOGEE_HOST=0.0.0.0 APOGEE_DATA_DIR=/var/lib/apogee
EXPOSE 9876 10909 10911 8081 9875
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["wget", "-q", "-Y", "off", "-O", "/dev/null", "http://127.0.0.1:9875/healthz"]
ENTRYPOINT ["apogee"]
CMD ["serve"]
