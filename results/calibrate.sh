#!/usr/bin/env bash
# Measures how often verdicts are wrong, into results/calibration-* or into the folder $OUT. Leave
# the machine alone meanwhile. Arguments choose among the parts; all of them take two hours or more.
# It needs Go, a JDK, Node, Python, strace, jq and zopfli. With $BIN set, nothing is built.
# results/calibration.sh prints the tables.
set -euo pipefail
cd "$(dirname "$0")/.."
parts=(bursts identical-padded identical-bursts quiet hog throughput fixed-rate churn files disk slices habits headroom gate-near gates)

if [ -z "${BIN:-}" ]; then
    cargo build --release --locked --bins --examples
    cargo build --release --locked --manifest-path peers/Cargo.toml --target-dir peers/target
    BIN=${CARGO_TARGET_DIR:-target}/release
fi
onecore=$BIN/onecore
prefix=${OUT:-results}/calibration

sweep() {
    local out=$prefix-$1
    shift
    rm -rf "$out"
    "$onecore" sweep --record-commands --out "$out" "$@" >/dev/null || [[ $* == *--fail-if-worse* ]]
    results/pack.sh "$out"
}

# Eight more copies of epoll, or of $copied. Cells must differ, so sizes that differ by a byte stand for repeats.
identical() {
    local name=$1 copies=()
    shift
    for copy in {1..8}; do
        copies+=(--server "copy-$copy=${copied:-echo-epoll}")
    done
    sweep "$name" --servers "${baseline:-epoll},control" "${copies[@]}" "$@"
}

on_a_shared_core() {
    identical "$1" --placements shared --connections 4,32,256,1024 --sizes 64,4096 --budget 2m
}

# Takes the measured CPU for 0.1 to 0.5 s, every 0.5 to 2.5 s.
hog() {
    local cpu
    cpu=$(awk -F '[-,\t]' '/Cpus_allowed_list/ { print $2 }' /proc/self/status)
    while sleep "$((RANDOM % 3)).5"; do
        timeout "0.$((RANDOM % 5 + 1))" taskset -c "$cpu" sh -c 'while :; do :; done' || true
    done
}

beside_a_hog() {
    hog &
    trap 'kill $! 2>/dev/null || true' EXIT
    "$@"
    kill $!
}

# Servers that cost the same as epoll, 8% more and 12% more, by work that is a share of the measured
# cost less the 50 ns that timing it adds. The table replays the gate's looks on these records.
near_the_limit() {
    local cost_ns percent copy servers=() flags=(--placements shared --sizes 64 --no-check --servers epoll)
    sweep "$1" "${flags[@]}" --connections 64 --budget 5s
    cost_ns=$("$onecore" report "$prefix-$1" --format json | jq '.cells[0].cpu_us_per_round_trip * 1000 | round')
    for percent in 0 8 12; do
        for copy in $(seq $((percent > 0 ? 7 : 2))); do
            servers+=(--server "$percent-$copy=echo-epoll --work $((percent > 0 ? cost_ns * percent / 100 - 50 : 0))ns")
        done
    done
    sweep "$1" "${flags[@]}" --connections 62,63,64,65 "${servers[@]}" --budget 40s
}

python_api='import asyncio, json, sys
async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while not reader.at_eof():
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        body = json.dumps(dict(path=path, tags=list(range(10)))).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
async def main() -> None:
    await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))).serve_forever()
asyncio.run(main())'

gate() { sweep "gate/$1" --request '/users/{n}' --fail-if-worse 10% --no-profile "${@:2}"; }

same_build() {
    local run
    for run in $(seq "$2"); do
        gate "$1-$run" --server "old=$3 {port}" --server "new=$3 {port}" "${@:4}"
    done
}

# Five gates. Each of the faults, which are parted by commas, is a build of its own.
broken_builds() {
    local run fault faults builds=(--server "old=$BIN/examples/worse-http none 0 {port}")
    IFS=, read -ra faults <<<"$2"
    for fault in "${faults[@]}"; do
        builds+=(--server "${fault/ /-}=$BIN/examples/worse-http $fault {port}")
    done
    for run in {1..5}; do
        gate "broken-$1-$run" "${builds[@]}" "${@:3}"
    done
}

# Two gates run at a time where they can, so that each meets a busy machine.
gates() {
    local cpus
    mapfile -t cpus < <(python3 -c 'import os; print(*os.sched_getaffinity(0), sep="\n")')
    go build -o target/api docs/examples/api.go
    javac -d target docs/examples/Api.java
    rm -rf "$prefix-gate"
    {
        same_build jvm 8 "java -cp target Api" --server-cpus "${cpus[0]}"
        same_build node 12 "node docs/examples/api.js" --server-cpus "${cpus[0]}"
    } &
    same_build go 10 target/api --server-cpus "${cpus[1]}"
    same_build python 10 "python3 -c '$python_api'" --server-cpus "${cpus[1]}"
    broken_builds steady "sleeps 5000,drops 100,errs 1,spins 100,leaks 40" --server-cpus "${cpus[1]}"
    broken_builds pausing "stops 8000,pauses 5000,pauses 3000,pauses-by-count 40000" --runs 3 --duration 100ms --server-cpus "${cpus[1]}"
    wait $!
    broken_builds paced "sleeps 5000,sleeps-rarely 20000" --rates 2000 --slo 5ms
}

# Short slices against separate runs that are 15 times as long.
slices() {
    local flags=(--placements shared --connections "4,32,256" --sizes 64 --no-check)
    sweep short "${flags[@]}" --budget 45s
    sweep long "${flags[@]}" --runs 40 --duration 120ms --warmup 20ms
}

# Hashes each message 20 times, so that the optimising compiler matters.
node_echo='let sum = 0; require("net").createServer({noDelay: true}, (socket) => socket
    .on("error", () => {}).on("data", (bytes) => {
        for (let at = 0; at < 20 * bytes.length; at++) sum = (sum * 31 + bytes[at % bytes.length]) | 0;
        socket.write(bytes);
    })).listen(process.argv[1], "127.0.0.1")'
node_echo=${node_echo//$'\n'/}

# Each planted behaviour at 30 s a cell, and then in long runs.
habits() {
    local flags=(--placements shared --connections 32 --sizes 64 --no-check) all=() name server
    local plain=(--server "plain=$BIN/examples/planted-echo none 0 {port}")
    local node=(--server "node=node -e '$node_echo' {port}" --server "no-opt=node --no-opt -e '$node_echo' {port}")
    local planted=(slow-start:30000 ageing:30000 pause-by-count:4000 pause-by-clock:250 idle-work:20 timer-work:100)
    for name in "${planted[@]}"; do
        server=(--server "$name=$BIN/examples/planted-echo ${name/:/ } {port}")
        sweep "habits/${name/:/-}" "${flags[@]}" --servers control "${plain[@]}" "${server[@]}" --budget 30s
        all+=("${server[@]}")
    done
    sweep habits/long "${flags[@]}" --servers none "${plain[@]}" "${all[@]}" --runs 1 --duration 5s --warmup 5s
    sweep habits/no-opt "${flags[@]}" --servers control "${node[@]}" --budget 30s
    sweep habits/long-node "${flags[@]}" --servers none "${node[@]}" --runs 6 --duration 2s --warmup 2s
}

# Programs that run on both interfaces, so that the bound can be held against the real saving.
headroom() {
    sweep headroom --plan peers/headroom.toml
    sweep headroom-http --headroom --traffic plaintext,post --sizes 4KiB --connections 32,256 \
        --placements shared --rates max --servers epoll,uring --budget 40s
}

for part in "${@:-${parts[@]}}"; do
    case $part in
    quiet) on_a_shared_core quiet ;;
    hog) beside_a_hog on_a_shared_core hog ;;
    gate-near)
        near_the_limit gate-quiet
        beside_a_hog near_the_limit gate-busy
        ;;
    slices | habits | headroom | gates) $part ;;
    # With work the server is the limit, so end to end is the truth that bursts must match.
    bursts) sweep bursts --placements burst,split --connections 32,256 --sizes 64,4096 --work 8us --budget 50s ;;
    identical-padded) identical identical-padded --placements padded --connections 4,32,256,1024 --sizes 64 --budget 90s ;;
    identical-bursts)
        identical identical-bursts --placements burst --connections 1,4,32,256,1024,3000 --sizes 64,4096 --budget 2m
        ;;
    # With work, the client is not the limit.
    throughput)
        identical throughput --placements split --connections 32,64 --sizes 64,65,66 --work 10us --budget 30s
        ;;
    fixed-rate)
        identical fixed-rate --placements split --connections 32,256 --sizes 64,65 --rates 5000 --budget 90s
        ;;
    churn) identical churn --placements shared --churn --connections 100 --sizes 64,65 --budget 30s ;;
    files)
        copied='http-serve --backend epoll' identical files --placements shared --traffic file,cold-file --connections 16 --sizes 64KiB --budget 40s
        ;;
    disk)
        baseline=aio copied='disk-load --engine aio' identical disk --traffic disk --connections 32,33 --sizes 4KiB --budget 40s
        ;;
    *) echo "unknown part $part; choose from ${parts[*]}" >&2 && exit 2 ;;
    esac
done
