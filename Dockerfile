FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/softwood/bin:$PATH \
    ORT_DISABLE_TELEMETRY=1

FROM base AS build
# `--build-arg EXTRAS=train` makes the image that runs `softwood retrain`.
ARG EXTRAS=postgres,grpc,tracing
# PyPI's torch brings gigabytes of CUDA, so it comes from the index of its CPU builds.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY softwood /src/softwood
COPY training /src/training
COPY service /src/service
RUN python3 -m venv /opt/softwood \
    && case "$EXTRAS" in *train*) \
        pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch ;; \
    esac \
    && pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"
# Only the examples, because users' own models in that folder hold their training rows.
COPY models/diabetes/1 /src/models/diabetes/1
COPY models/digits/1 /src/models/digits/1
COPY models/moons/1 /src/models/moons/1
COPY models/penguins/1 /src/models/penguins/1
COPY deploy /src/deploy
# Kernels are compiled for each kind of processor that the builder can run. `start` picks the fastest.
RUN for cpu in $(deploy/processors.sh); do \
        NUMBA_CPU_NAME="$cpu" NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR="/opt/softwood/kernels/$cpu" \
        python3 deploy/compile_kernels.py models || exit 1; \
    done \
    && chmod -R a+rX /opt/softwood/kernels \
    && install -m 755 deploy/processors.sh /opt/softwood/bin/processors \
    && install -m 755 deploy/start.sh /opt/softwood/bin/start

FROM base
COPY --from=build /opt/softwood /opt/softwood
COPY --from=build /src/models /models
RUN install -d -o 65532 -g 65532 /state
# torch wants a home and a user's name, which a bare user id does not have.
ENV HOME=/state \
    USER=softwood \
    SOFTWOOD_HOST=0.0.0.0 \
    SOFTWOOD_PORT=8000 \
    SOFTWOOD_STATE=/state/examples.db \
    NUMBA_CACHE_DIR=/state/kernels \
    TMPDIR=/state/tmp
USER 65532:65532
WORKDIR /state
VOLUME /state
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python3", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['SOFTWOOD_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["start"]
CMD ["serve", "/models"]
