#!/usr/bin/env bash
# Replaces the reference runs that the docs quote: all of them, or those named. All take about 45
# minutes and need nginx, HAProxy and zopfli. Leave the machine alone meanwhile, and run
# docs/generate.sh afterwards. With $BIN set, nothing is built.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

if [ -z "${BIN:-}" ]; then
    cargo build --release --locked --workspace --bins --examples
    cargo build --release --locked --manifest-path peers/Cargo.toml --target-dir peers/target
    BIN=${CARGO_TARGET_DIR:-target}/release
fi

[ $# -gt 0 ] || set -- quick sleep load work sizes pipeline churn crowd latency features examples peers http files proxy disk
for run in "$@"; do
    case $run in
    quick) flags=() ;;
    sleep) flags=(--preset sleep) ;;
    load) flags=(--preset load --rates "2000,10000,40000" --budget 150s) ;;
    work) flags=(--preset work --placements burst --budget 50s) ;;
    sizes) flags=(--preset sizes --sizes "1KiB,16KiB,64KiB,256KiB,1MiB" --placements shared --budget 2m) ;;
    pipeline) flags=(--preset pipeline --placements shared --budget 90s) ;;
    churn) flags=(--preset churn --placements shared --connections 100) ;;
    crowd) flags=(--placements shared --connections 10k --sizes 64 --runs 4 --duration 200ms) ;;
    latency) flags=(--preset latency --connections 1 --budget 1m) ;;
    features) flags=(--preset features --connections 32 --budget 40s) ;;
    examples)
        flags=(--placements burst --connections "32,256" --sizes 64 --budget 150s)
        for example in threads epoll uring multishot; do
            flags+=(--server "$example.rs=$BIN/examples/$example 127.0.0.1:{port}")
        done
        ;;
    peers) flags=(--plan peers/echo.toml --connections "4,32,256" --warmup 50ms) ;;
    http) flags=(--plan peers/http.toml --warmup 100ms --budget 150s) ;;
    proxy) flags=(--plan peers/proxy.toml --warmup 100ms) ;;
    files) flags=(--preset files --placements shared --sizes "4KiB,64KiB,1MiB" --budget 3m) ;;
    disk) flags=(--preset disk --traffic disk --connections "32,256" --budget 4m) ;;
    *) echo "unknown run $run" >&2 && exit 2 ;;
    esac
    rm -rf "results/$run"
    "$BIN/onecore" sweep "${flags[@]}" --record-commands --out "results/$run"
    results/pack.sh "results/$run"
done
