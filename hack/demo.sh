#!/usr/bin/env bash
# Starts a throwaway hub with a simulated fleet, rolls an application out to it,
# and keeps both running until Ctrl-C.
#
#   CLUSTERS  size of the fleet (default 100)
#   PORT      the hub's port on 127.0.0.1 (default 9443)
set -euo pipefail
cd "$(dirname "$0")/.."

controlplane=${CONTROLPLANE_BIN:-bin/controlplane}
[[ -x $controlplane ]] || { echo "$controlplane is missing: run 'make demo'" >&2; exit 1; }

dir=$(mktemp -d)
export KUBECONFIG=$dir/hub/admin.kubeconfig
hub='' fleet=''

finish() {
  trap '' INT TERM
  # The hub's data goes too, so the simulator need not remove its clusters.
  [[ -z $fleet ]] || kill -KILL "$fleet" 2>/dev/null || true
  [[ -z $hub ]] || kill "$hub" 2>/dev/null || true
  wait 2>/dev/null
  rm -rf "$dir"
}
trap finish EXIT
trap 'exit 0' INT TERM

show() { printf '\n$ controlplane %s\n' "$*"; }
run() { show "$@"; "$controlplane" "$@"; }

# await PID LOG PHRASE prints the line of the log that has the phrase.
await() {
  local deadline=$((SECONDS + 600))
  until grep -s "$3" "$2"; do
    if ! kill -0 "$1" 2>/dev/null || ((SECONDS > deadline)); then
      cat "$2" >&2
      exit 1
    fi
    sleep 0.1
  done
}

server=(server --data-dir "$dir/hub" --bind-address 127.0.0.1 --port "${PORT:-9443}")
show "${server[@]}"
"$controlplane" "${server[@]}" >"$dir/hub.log" 2>&1 &
hub=$!
await "$hub" "$dir/hub.log" "The hub is ready"

simulate=(simulate --clusters "${CLUSTERS:-100}" --latency 2s)
show "${simulate[@]}"
"$controlplane" "${simulate[@]}" >"$dir/fleet.log" 2>&1 &
fleet=$!
await "$fleet" "$dir/fleet.log" "All clusters have joined"

run deploy hello -f examples/app -l env=prod --wait

cat <<TEXT

The hub and its fleet keep running. In another terminal, try:

  export KUBECONFIG=$KUBECONFIG
  $controlplane status
  $controlplane explain hello
  $controlplane deploy hello -f examples/app -l region=eu-west --dry-run
  $controlplane rollout history hello

Press Ctrl-C to stop the demo and delete its data.
TEXT
wait "$hub"
