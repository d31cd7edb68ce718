#!/usr/bin/env bash
# A login code, a receipt and a newsletter. Run it with `notify` on the PATH.
set -euo pipefail
cd "$(dirname "$0")"
export PORT=${PORT:-8081}

servers=$(notify stack up --dir .notify)
trap 'kill "${service:-}" 2>/dev/null || true; wait; notify stack down --dir .notify' EXIT
address() { python3 -c "import json, sys; print(json.load(sys.stdin)['$1'])" <<<"$servers"; }
KAFKA=$(address kafka) POSTGRES=$(address postgres) REDIS=$(address redis)
export KAFKA POSTGRES REDIS

notify -f notify.yaml template check
notify -f notify.yaml template preview login_code --locale fr --data '{"code": "1234"}'
notify -f notify.yaml migrate >/dev/null
notify -f notify.yaml run -p "$PORT" >service.log &
service=$!

notify -f notify.yaml send --category login_code --template login_code --locale fr-CI \
  --channel whatsapp --to +12025550181 --data '{"code": "481516"}' \
  --fallback '[{"channel": "sms", "to": "+12025550123"}]' --wait 60s
notify -f notify.yaml send --category receipt --template receipt --key order-1042 \
  --channel email --to ada@example.com --wait 60s \
  --data '{"name": "Ada", "order": {"number": 1042, "items": [{"title": "Anvil", "price": 49.5}]}}'
notify -f notify.yaml list subscribers.csv --key january --channel email \
  --category newsletter --template newsletter

echo "The messages are in $PWD/captured.jsonl"
