# UNTESTED: this has not been built. From the top of the tree, on Debian 12:
#   make deb && docker build -t gpuscale -f examples/containers/Dockerfile build/deb
FROM debian:12-slim
COPY gpuscale_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends systemd-standalone-sysusers /tmp/gpuscale_*.deb \
 && rm -r /tmp/*.deb /var/lib/apt/lists/*
USER 65534
ENTRYPOINT ["gpuscale"]
CMD ["run"]
