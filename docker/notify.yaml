# The configuration that docker-compose.kafka.yml mounts. The sandbox captures instead of sending.
domain: http://127.0.0.1:8080
hash_key: ${env:NOTIFY_HASH_KEY}
state_dir: /var/lib/notify/state
kafka: {bootstrap: "kafka:19092", partitions: 8}
redis: {url: "redis://redis:6379"}
dbpools: {main: "${env:NOTIFY_POSTGRES_URL}"}
default: {dbpool: main}
tenants:
  acme:
    region: US
    providers:
      sandbox: {type: sandbox, capture: /var/lib/notify/captured.jsonl}
