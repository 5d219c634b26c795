# docker build -f docker/Dockerfile -t gradserve .
FROM docker.io/library/debian:bookworm-slim AS build
COPY tools/packages.txt /src/tools/
RUN apt-get update && xargs -a /src/tools/packages.txt \
      apt-get install --yes --no-install-recommends ca-certificates
COPY CMakeLists.txt /src/
COPY tools /src/tools
COPY proto /src/proto
COPY server /src/server
COPY client /src/client
RUN cmake -S /src -B /build -G Ninja -DGRADSERVE_TESTS=OFF -DCMAKE_UNITY_BUILD=ON \
    && cmake --build /build --parallel "$(nproc)" --target gradserve-server gradserve
COPY docker/make-root.sh /
RUN /make-root.sh /image /build/bin/gradserve-server /build/bin/gradserve && mkdir -m 700 /empty

FROM build AS build-example
RUN apt-get install --yes --no-install-recommends dataset-fashion-mnist \
    && cmake --build /build --target fashion_mlp \
    && /make-root.sh /example /build/bin/fashion_mlp \
    && cp -r --parents /usr/share/datasets/fashion-mnist /example

# The worker that compose.yaml trains with.
FROM scratch AS example-worker
COPY --from=build-example /example /
USER 7470:7470
ENTRYPOINT ["/usr/bin/fashion_mlp"]

FROM scratch AS server
COPY --from=build /image /
COPY --from=build --chown=7470:7470 /empty /data
ENV PATH=/usr/bin GRADSERVE_DATA_DIR=/data GRADSERVE_LISTEN=0.0.0.0:7470
USER 7470:7470
VOLUME /data
EXPOSE 7470
HEALTHCHECK --interval=10s --timeout=20s --start-period=5m CMD ["gradserve", "health"]
ENTRYPOINT ["gradserve-server"]
