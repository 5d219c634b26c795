# A server and two workers that train on Fashion-MNIST: docker compose -f docker/compose.yaml up
name: gradserve

x-worker: &worker
  image: gradserve-example-worker
  build: {context: .., dockerfile: docker/Dockerfile, target: example-worker}
  depends_on:
    server: {condition: service_healthy}
  # On other machines, a worker gets a copy of this one file instead.
  volumes: ["data:/data:ro"]
  environment:
    GRADSERVE_CREDENTIALS: /data/credentials
  restart: on-failure

services:
  server:
    image: gradserve
    build: {context: .., dockerfile: docker/Dockerfile, target: server}
    environment:
      GRADSERVE_HTTP: 0.0.0.0:7471
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7471:7471"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 2m # For the last checkpoints.
  worker-1:
    <<: *worker
    command: ["server:7470", "1"]
  worker-2:
    <<: *worker
    command: ["server:7470", "2"]

volumes:
  data:
