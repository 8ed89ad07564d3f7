#!/usr/bin/env bash
# Replaces the reference runs that the docs quote: all of them, or those named. All take about 35
# minutes and need nginx, h2o, HAProxy, Node, perf, strace and zopfli. Leave the machine alone meanwhile, and run
# docs/generate.sh afterwards. With $BIN set, nothing is built.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

if [ -z "${BIN:-}" ]; then
    cargo build --release --locked --workspace --bins --examples
    cargo build --release --locked --manifest-path peers/Cargo.toml --target-dir peers/target
    BIN=${CARGO_TARGET_DIR:-target}/release
fi

[ $# -gt 0 ] || set -- quick expensive-calls sleep load work sizes pipeline churn crowd latency features examples peers http files cold-files proxy disk headroom gate
for run in "$@"; do
    onecore=("$BIN/onecore")
    case $run in
    quick) flags=() ;;
    expensive-calls) flags=() onecore=("$BIN/examples/slow-calls" 300 "$BIN/onecore") ;;
    sleep) flags=(--preset sleep) ;;
    load) flags=(--preset load --rates "2000,10000,40000" --budget 2m) ;;
    work) flags=(--preset work --placements padded --budget 60s) ;;
    sizes) flags=(--preset sizes --sizes "64,4KiB,16KiB,64KiB,128KiB,1MiB" --placements padded --budget 100s) ;;
    pipeline) flags=(--preset pipeline --placements padded --budget 50s) ;;
    churn) flags=(--preset churn --placements shared --connections 100 --budget 30s) ;;
    crowd) flags=(--placements shared --connections 10k --sizes 64 --runs 4 --duration 200ms) ;;
    latency) flags=(--preset latency --connections 1 --budget 1m) ;;
    features) flags=(--preset features --connections 32 --budget 90s) ;;
    examples)
        flags=(--placements shared --connections "32,256" --sizes 64 --warmup 50ms --budget 70s)
        for example in threads epoll uring multishot; do
            flags+=(--server "$example.rs=$BIN/examples/$example 127.0.0.1:{port}")
        done
        ;;
    peers) flags=(--plan peers/echo.toml --warmup 50ms --budget 3m) ;;
    http) flags=(--plan peers/http.toml --warmup 100ms) ;;
    proxy) flags=(--plan peers/proxy.toml --warmup 100ms --budget 150s) ;;
    files) flags=(--preset files --traffic file --placements shared --sizes "4KiB,64KiB,1MiB" --budget 40s) ;;
    cold-files) flags=(--preset files --traffic cold-file --placements shared --sizes "4KiB,256KiB,1MiB,16MiB" --budget 3m) ;;
    disk) flags=(--preset disk --traffic disk --connections "32,256" --budget 90s) ;;
    headroom) flags=(--request 'GET /users/{n}' --headroom --server 'api=node docs/examples/api.js {port}') ;;
    gate)
        flags=(--request 'GET /users/{n}' --fail-if-worse 10%
            --server 'old=node docs/examples/api.js {port}' --server 'new=node docs/examples/api.js {port} 20')
        ;;
    *) echo "unknown run $run" >&2 && exit 2 ;;
    esac
    rm -rf "results/$run"
    "${onecore[@]}" sweep "${flags[@]}" --record-commands --out "results/$run" || [ "$run" = gate ]
    results/pack.sh "results/$run"
done
