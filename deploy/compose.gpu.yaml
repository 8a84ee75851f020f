# Added to compose.yaml, this gives the server a GPU.
services:
  fewstep:
    build:
      args:
        DEVICE: cuda
    environment:
      FEWSTEP_DEVICE: cuda # so that it does not fall back to the CPU
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
