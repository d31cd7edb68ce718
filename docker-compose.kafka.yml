# Notify with one Kafka broker, Postgres and Redis. See docs/local-stack.md.
name: notify

x-notify: &notify
  build: .
  environment:
    NOTIFY_HASH_KEY: ${NOTIFY_HASH_KEY:?set it to a secret of at least 16 characters}
    NOTIFY_POSTGRES_URL: postgresql://notify:${POSTGRES_PASSWORD:?set it to a secret of letters and digits}@postgres/notify
  volumes:
    - ./docker/notify.yaml:/etc/notify/notify.yaml:ro
    - state:/var/lib/notify

x-often: &often
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Containers and the host reach the broker by different names, so each has a listener.
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With no other replica, a write that is only in the page cache is lost in a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
    healthcheck:
      <<: *often
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, shared_buffers=256MB, -c, max_wal_size=4GB]
    shm_size: 256mb
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: notify
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a secret of letters and digits}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    healthcheck:
      <<: *often
      # Over TCP: the image's first-time setup runs a temporary server on the Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, notify]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, ping]

  migrate:
    <<: *notify
    command: [migrate, -f, /etc/notify/notify.yaml]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  notify:
    <<: *notify
    restart: unless-stopped
    command: [run, -f, /etc/notify/notify.yaml, --host, 0.0.0.0, -p, "8080"]
    ports: ["127.0.0.1:8080:8080"]
    # Time to finish the provider calls under way, so that none is left in doubt.
    stop_grace_period: 60s
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8080/health/ready")

volumes:
  kafka:
  postgres:
  redis:
  state:
