# docker build -t sonolock:cpu .
# docker build -t sonolock:gpu --target gpu [--build-arg RUNTIME=torch] .

FROM python:3.11-slim-bookworm AS cpu-build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY . /build
RUN python -m venv /opt/sonolock && /opt/sonolock/bin/pip install /build

# CUDA and cuDNN come as wheels, so both runtimes share one copy. The host lends the driver.
FROM cpu-build AS gpu-build
ARG RUNTIME=onnx
RUN case "$RUNTIME" in \
        onnx) extra="" ;; \
        torch) extra="torch>=2.9" ;; \
        *) echo "RUNTIME must be onnx or torch" >&2; exit 1 ;; \
    esac \
    && /opt/sonolock/bin/pip uninstall --yes onnxruntime \
    && /opt/sonolock/bin/pip install "onnxruntime-gpu[cuda,cudnn]>=1.32" $extra

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/sonolock sonolock
# The server refuses this host until it is given TLS and an access file. Metrics stay on loopback.
ENV PATH=/opt/sonolock/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    SONOLOCK_HOST=0.0.0.0 \
    SONOLOCK_METRICS_PORT=9464
USER 10001:10001
WORKDIR /var/lib/sonolock
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SONOLOCK_METRICS_PORT'])); c.request('GET', '/livez'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["sonolock"]
CMD ["serve"]

FROM base AS gpu
ARG RUNTIME=onnx
COPY --from=gpu-build /opt/sonolock /opt/sonolock
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    SONOLOCK_DEVICE=cuda \
    SONOLOCK_RUNTIME=$RUNTIME

# Last, so that it is the default target.
FROM base AS cpu
COPY --from=cpu-build /opt/sonolock /opt/sonolock
