# docker build -t fewstep:cuda .
# docker build -t fewstep:cpu --build-arg DEVICE=cpu .
ARG DEVICE=cuda

FROM python:3.14-slim-bookworm AS cpu
ENV TORCH_INDEX=https://download.pytorch.org/whl/cpu

# Compiling for a GPU needs the toolkit that torch was built with. Ubuntu 24.04's own Python is too old.
FROM nvidia/cuda:13.2.2-devel-ubuntu24.04 AS cuda
COPY --from=cpu /usr/local /usr/local
ENV TORCH_INDEX=https://download.pytorch.org/whl/cu132

FROM ${DEVICE} AS base
# torch's compiler needs g++ and openssl. The distributions drop old versions, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl g++ libsqlite3-0 openssl tini \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/fewstep/bin:$PATH

# tests/deploy/test_install.py runs this stage's commands.
FROM base AS build
WORKDIR /src
COPY constraints.txt .
RUN python3 -m venv /opt/fewstep \
    && PIP_INDEX_URL="$TORCH_INDEX" pip install --no-cache-dir --constraint constraints.txt --no-deps torch \
    && pip install --no-cache-dir --constraint constraints.txt torch
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir dist . \
    && pip install --no-cache-dir --constraint constraints.txt "$(ls dist/*.whl)[features,vae]"

FROM base
RUN useradd --uid 10001 --home-dir /cache --create-home fewstep
COPY --from=build /opt/fewstep /opt/fewstep
USER 10001
WORKDIR /cache
VOLUME /cache
# A volume's root may be open to all, so compiled code goes in a folder of its own.
ENV HOME=/cache FEWSTEP_CACHE=/cache/compiled HF_HOME=/cache/huggingface
# On this address the server does not start without a key.
ENV FEWSTEP_HOST=0.0.0.0 FEWSTEP_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \
    CMD ["sh", "-c", "curl --fail --silent --noproxy 127.0.0.1 http://127.0.0.1:$FEWSTEP_PORT/readyz"]
# tini reaps the processes that a killed engine leaves.
ENTRYPOINT ["tini", "--", "fewstep"]
CMD ["serve"]
