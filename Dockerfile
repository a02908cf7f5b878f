ARG BUILD_IMAGE=docker.io/library/golang:1.27
ARG BASE_IMAGE=scratch

# Go cross-compiles, so no architecture needs emulation.
FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
ARG TARGETOS
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -ldflags='-s -w' -o /out/usr/local/bin/controlplane ./cmd/controlplane
# Manifests written for the upstream image start /multicluster-controlplane.
RUN ln -s usr/local/bin/controlplane /out/multicluster-controlplane && \
    mkdir -p /out/etc/ssl/certs /out/usr/share/doc/controlplane /volume && \
    cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ && \
    cp LICENSE NOTICE /out/usr/share/doc/controlplane/ && \
    mkdir -m 0770 /volume/data

FROM $BASE_IMAGE
LABEL org.opencontainers.image.title="multicluster-controlplane" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
COPY --from=build --chown=10001:0 /volume/ /
ENV PATH=/usr/local/bin:/usr/bin:/bin CONTROLPLANE_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 9443
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["controlplane", "health"]
ENTRYPOINT ["controlplane"]
CMD ["server"]
