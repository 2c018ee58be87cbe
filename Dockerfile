# exitcost with Gramine's own binary package. docs/setup.md explains each flag.
#
#   docker build -t exitcost .
#   docker run --rm --init --user "$(id -u):$(id -g)" --hostname "$(hostname)" \
#       -v "$PWD:/work" -v "exitcost-$(id -u):/cache" \
#       --security-opt seccomp=unconfined --security-opt apparmor=unconfined exitcost run redis
#
# On an SGX machine, add: --device /dev/sgx_enclave --group-add "$(stat -c %g /dev/sgx_enclave)"

FROM debian:12-slim

COPY . /opt/exitcost
ENV PATH=${PATH}:/opt/exitcost/.venv/bin
# A mirror of Gramine's apt repository, if any.
ARG EXITCOST_GRAMINE_REPOSITORY
RUN export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 \
    && /opt/exitcost/harness/packages.sh install ca-certificates \
    && /opt/exitcost/harness/setup.sh run \
    && exitcost install-gramine --system \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /cache /work

# Private views are overlays, which cannot be kept on the container's own overlay.
VOLUME /cache
ENV EXITCOST_CACHE=/cache MPLCONFIGDIR=/tmp/matplotlib
WORKDIR /work
ENTRYPOINT ["exitcost"]
CMD ["doctor"]
