#!/usr/bin/env bash
# Measures how often verdicts are wrong, into results/calibration-*, in about eleven minutes.
# Leave the machine alone meanwhile. Arguments choose among quiet, hog and dearer.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release --locked
onecore=${CARGO_TARGET_DIR:-target}/release/onecore

sweep() {
    local out=results/calibration-$1
    shift
    rm -rf "$out"
    "$onecore" sweep --servers epoll,control --placements shared --out "$out" "$@" >/dev/null
    rm "$out/report.html"
    gzip --best --no-name "$out/trials.jsonl"
    "$onecore" report "$out" --section tally-shared
}

# Cells must differ, so sizes that differ by a byte stand for repeats.
identical() {
    local copies=()
    for copy in {1..8}; do
        copies+=(--server "copy-$copy=echo-epoll")
    done
    sweep "$1" --connections 4,16,32,64,128 --sizes 64,65,66,4095,4096 --budget 190s "${copies[@]}"
}

# Takes the measured CPU for 0.1 to 0.5 s, every 0.5 to 2.5 s.
hog() {
    local cpu
    cpu=$(awk -F '[-,\t]' '/Cpus_allowed_list/ { print $2 }' /proc/self/status)
    while sleep "$((RANDOM % 3)).5"; do
        timeout "0.$((RANDOM % 5 + 1))" taskset -c "$cpu" sh -c 'while :; do :; done' || true
    done
}

# The work is 5% of the measured cost, less the 50 ns that timing it adds.
dearer() {
    local trial work
    trial=$(mktemp -d)
    "$onecore" sweep --servers epoll --placements shared --connections 64 --sizes 64 --budget 8s --out "$trial" >/dev/null
    work=$("$onecore" report "$trial" --format json | awk '/"cpu_us_per_round_trip"/ { printf "%dns", $2 * 50 - 50 }')
    rm -r "$trial"
    sweep dearer --connections "$(seq -s , 59 70)" --sizes 64 --budget 240s \
        --server "dearer-1=echo-epoll --work $work" --server "dearer-2=echo-epoll --work $work"
}

[ $# -gt 0 ] || set -- quiet hog dearer
for part in "$@"; do
    case $part in
    quiet) identical quiet ;;
    hog)
        hog &
        trap 'kill $! 2>/dev/null || true' EXIT
        identical hog
        kill $!
        ;;
    dearer) dearer ;;
    *) echo "unknown part $part; choose from quiet, hog and dearer" >&2 && exit 2 ;;
    esac
done
