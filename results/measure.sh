#!/usr/bin/env bash
# Replaces the reference runs that the docs quote: all of them, or those named. Leave the machine
# alone meanwhile, and run docs/generate.sh afterwards.
set -euo pipefail
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- quick peers features range load half-load churn pipeline work crowd latency http files disk
for run in "$@"; do
    case $run in
    quick) command=(./run.sh) ;;
    peers) command=(peers/run.sh --budget 5m) ;;
    http | files) command=(peers/run.sh "$run") ;;
    disk) command=(./run.sh --preset disk --traffic disk --duration 500ms) ;;
    range) command=(./run.sh --plan results/range.toml) ;;
    features) command=(./run.sh --preset features) ;;
    load) command=(./run.sh --preset load --servers "epoll,uring-tuned,control" --budget 100s) ;;
    half-load) command=(./run.sh --preset load --servers "epoll,uring-tuned,control" --rates 50% --runs 60 --duration 300ms) ;;
    churn) command=(./run.sh --preset churn --placements shared --runs 24 --duration 200ms) ;;
    pipeline | work) command=(./run.sh --preset "$run" --placements shared --budget 50s) ;;
    crowd) command=(./run.sh --preset crowd --runs 6 --duration 200ms) ;;
    latency) command=(./run.sh --preset latency --connections 1 --duration 500ms) ;;
    *) echo "unknown run $run" >&2 && exit 2 ;;
    esac
    rm -rf "results/$run"
    "${command[@]}" --out "results/$run"
    rm "results/$run/report.html"
    [ "$run" = quick ] || gzip --best --no-name "results/$run/trials.jsonl"
done
