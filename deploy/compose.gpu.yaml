# docker compose -f compose.yaml -f compose.gpu.yaml up --build --detach
services:
  sonolock:
    image: sonolock:gpu
    build:
      target: gpu
      args:
        RUNTIME: ${RUNTIME:-onnx}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
