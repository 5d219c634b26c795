#!/usr/bin/env bash
# Starts a server and two workers that train one model. $1 is the directory of the programs.
set -euo pipefail
bin=$1
data=$(mktemp -d)

# shellcheck disable=SC2046
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -r "$data"' EXIT
coproc server { exec "$bin/gradserve-server" --listen 127.0.0.1:0 --data-dir "$data"; }
read -r _ _ address <&"${server[0]}"

workers=()
for worker in 1 2; do
  "$bin/fashion_mlp" "$address" "$worker" &
  workers+=($!)
done
for worker in "${workers[@]}"; do wait "$worker"; done

echo
"$bin/gradserve" show fashion-mlp --server "$address"
