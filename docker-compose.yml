# podyard, its workers, Redis, Prometheus and a queue dashboard.
# docs/deploying.md explains the variables that go in .env, and the sandbox profile.
name: podyard

x-redis: &redis redis://:${REDIS_PASSWORD:?set it to random letters and digits}@redis:6379/0

x-podyard: &podyard
  build: {context: ., target: podyard}
  user: ${RUN_AS:?set it to the UID that owns the credentials}
  environment:
    PODYARD_CONFIG: /etc/podyard/podyard.yaml
    PODYARD_KUBECONFIG: /etc/podyard/credentials/kubeconfig
    PODYARD_REDIS: *redis
  volumes:
    # The whole folder, since a mounted file stays the old one when an editor replaces it.
    - ./config:/etc/podyard:ro
    - ${CREDENTIALS:?set it to the folder of the kubeconfig}:/etc/podyard/credentials:ro
  depends_on:
    redis:
      condition: service_healthy
    sandbox:
      condition: service_healthy
      required: false
  init: true
  read_only: true
  tmpfs: [/tmp]
  restart: unless-stopped
  stop_grace_period: 20s

services:
  podyard:
    <<: *podyard
    command: [run, --threadiness, "0", --listen, ":9470"]
    ports: ["127.0.0.1:9470:9470"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:9470/readyz")
      interval: 10s
      timeout: 5s
      start_period: 60s

  worker:
    <<: *podyard
    command: [worker, --threadiness, "2"]
    healthcheck:
      test: [CMD, podyard, doctor]
      interval: 60s
      timeout: 20s

  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      retries: 15
    restart: unless-stopped

  # A cluster to try it on, in place of yours: docker compose --profile sandbox up
  sandbox:
    profiles: [sandbox]
    build: {context: ., target: sandbox}
    user: ${RUN_AS:?}
    command: [sandbox, --share, sandbox, /etc/podyard/credentials/kubeconfig]
    volumes: ["${CREDENTIALS:?}:/etc/podyard/credentials"]
    healthcheck:
      test: [CMD, podyard, doctor, --leaving, --scheduler-name, none, --kubeconfig, /etc/podyard/credentials/kubeconfig]
      start_period: 60s
      start_interval: 2s
    init: true

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./config/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./config/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
    restart: unless-stopped

  dashboard:
    build: {context: ., target: dashboard}
    entrypoint: [rq-dashboard]
    command: [--json, --disable-delete, --bind, "0.0.0.0", --port, "9181"]
    environment:
      RQ_DASHBOARD_REDIS_URL: *redis
      # Every user of the machine can reach its port.
      RQ_DASHBOARD_USERNAME: podyard
      RQ_DASHBOARD_PASSWORD: ${REDIS_PASSWORD:?}
    ports: ["127.0.0.1:9181:9181"]
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import socket; socket.create_connection(("127.0.0.1", 9181))
    read_only: true
    restart: unless-stopped

volumes:
  redis:
  prometheus:
