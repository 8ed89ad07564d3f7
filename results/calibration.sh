#!/usr/bin/env bash
# Prints one table, as Markdown, from the records that results/calibrate.sh left.
#
#     results/calibration.sh verdicts|bursts|slices|habits|same|broken|gate|headroom
#
# $ONECORE is the program to read them with. It needs jq.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
set -euo pipefail
cd "$(dirname "$0")/.."
onecore=${ONECORE:-target/release/onecore}
prefix=${OUT:-results}/calibration

cells() { "$onecore" report "$prefix-$1" --format json "${@:2}" | jq .cells; }

# A jq program that makes arrays of columns.
rows() {
    jq --raw-output "${@:2}" '
        def fixed: . * 100 | round | (if . < 0 then "-" else "" end) as $sign
            | length | "\($sign)\(. / 100 | floor).\(. % 100 + 100 | tostring | .[1:])";
        def shown: "\(.ratio | fixed) (\(.ratio_low | fixed)-\(.ratio_high | fixed))";
        def row($server): .[] | select(.server == $server);'"
        ($1)"' | "| " + (map(tostring) | join(" | ")) + " |"'
}

verdicts() {
    echo "| Servers | Metric | Geometric mean | better | worse | same | No verdict |"
    echo "| --- | --- | --: | --: | --: | --: | --: |"
    local run metric servers
    while IFS=: read -r run metric servers; do
        cells "$run" --metric "$metric" | rows '
            map(select(.verdict != "baseline" and .server != "control")) as $all
            | [("better", "worse", "same") as $verdict | $all | map(select(.verdict == $verdict)) | length] as $counts
            | [$servers, $all[0].ratio_metric, ($all | map(.ratio | log) | add / length | exp | fixed)]
                + $counts + [($all | length) - ($counts | add)]' --arg servers "$servers"
    done <<'RUNS'
identical-padded:throughput:Copies of epoll with padding, on 4 to 1,024 connections
identical-bursts:throughput:Copies of epoll in bursts, on 1 to 3,000 connections
quiet:server_cpu:Copies of epoll on a shared core
hog:server_cpu:The same beside a process that takes the CPU in bursts
throughput:throughput:Copies of epoll, with work so that the client is no limit
fixed-rate:server_cpu:Copies of epoll at a fixed rate
fixed-rate:latency_p50:The same run
fixed-rate:latency_p99:The same run
churn:server_cpu:Copies of epoll, with one round trip on each connection
files:server_cpu:Copies of http-serve, on cached and cold files
disk:throughput:Copies of the AIO disk reader
RUNS
}

bursts() {
    echo "| Server | Workload | Ratio in bursts | End to end |"
    echo "| --- | --- | --: | --: |"
    cells bursts | rows '
        map(select(.verdict != "baseline" and .server != "control")) | group_by(.placement) | transpose
        | sort_by(.[0].server)[] | [.[0].server, "\(.[0].connections) x \(.[0].size_bytes) B", (.[] | shown)]'
}

slices() {
    echo "| Server | Connections | Ratio in slices | In separate runs |"
    echo "| --- | --: | --: | --: |"
    cells short | rows '
        [., $long] | transpose | map(select(.[0].verdict != "baseline" and .[0].server != "control"))
        | sort_by(.[0].server)[] | [.[0].server, .[0].connections, (.[] | shown)]' --argjson long "$(cells long)"
}

habits() {
    echo "| Behaviour | Verdict | Extra CPU, µs | In a long run |"
    echo "| --- | --- | --: | --: |"
    local name long show='.[0].cpu_us_per_round_trip as $plain | row($name)
        | [$name, ([.verdict] + (.doubts - ["unchecked"]) | join(", ")), (.cpu_us_over_baseline | fixed), '
    # The host's speed varies between the long runs. The plain server's cost follows the client's,
    # which does the same for each; the planted work is timed by the clock, and does not.
    long=$(cells habits/long | jq '(.[0] | .cpu_us_per_round_trip / .client_cpu_us_per_round_trip) as $plain
        | .[1:] | map({(.server): (.cpu_us_per_round_trip - $plain * .client_cpu_us_per_round_trip)}) | add')
    for name in $(jq --raw-output 'keys_unsorted[]' <<<"$long"); do
        cells "habits/${name/:/-}" | rows "$show"'($long[$name] | fixed)]' --arg name "$name" --argjson long "$long"
    done
    # All of Node's cost follows the host's speed, so here it is the ratio that carries over.
    cells habits/no-opt | rows "$show"'($plain / $long[1].ratio - $plain | fixed)]' \
        --arg name no-opt --argjson long "$(cells habits/long-node)"
}

# The rows of a run as its gate would have seen them after each restart.
looks() {
    local restarts count seen
    seen=$(mktemp -d)
    restarts=$(jq '[.schedule[].restarts] | max' "$prefix-$1/run.json")
    jq '.plan.until_decided = true | .fail_if_worse = 0.1 | .skipped_checks = ["pauses", "memory", "idle"]' "$prefix-$1/run.json" >"$seen/run.json"
    for count in $(seq 3 "$restarts"); do
        zcat "$prefix-$1/trials.jsonl.gz" | jq -c "select(.restart < $count)" >"$seen/trials.jsonl"
        "$onecore" report "$seen" --format json | jq '.cells[] | select(.gate)'
    done
    rm -r "$seen"
}

counts='def counts: [("pass", "fail", "inconclusive") as $gate | map(select(.gate == $gate)) | length];'

# The judged rows of these gates, each with the length of its run.
judged() {
    local folder
    for folder in "$prefix-gate/$1"-*; do
        "$onecore" report "$folder" --format json |
            jq --slurpfile run "$folder/run.json" '.cells[] | select(.gate) + {seconds: ($run[0].wall_ns / 1e9 | round)}'
    done
}

same() {
    echo "| Runtime | PASS | FAIL | INCONCLUSIVE | Seconds: least, median, most |"
    echo "| --- | --: | --: | --: | --: |"
    local name
    for name in Go Node Python JVM; do
        judged "${name,,}" | rows "$counts"'[$name] + counts + [map(.seconds) | sort | "\(.[0]), \(.[length / 2 | floor]), \(.[-1])"]' --slurp --arg name "$name"
    done
}

broken() {
    echo "| Fault | Load | PASS | FAIL | INCONCLUSIVE | Stopped every time by |"
    echo "| --- | --- | --: | --: | --: | --- |"
    judged broken | rows "$counts"'group_by([.offered_per_second, .server])[]
        | [.[0].server, (.[0].offered_per_second | if . then "\(.)/s" else "saturated" end)] + counts
        + [length as $runs | map(.gate as $gate | .checks | to_entries[] | select(.value == $gate).key) | group_by(.) | map(select(length == $runs)[0]) | join(", ")]' --slurp
}

gate() {
    echo "| Servers | Truth | PASS | FAIL | INCONCLUSIVE |"
    echo "| --- | --: | --: | --: | --: |"
    local run
    for run in quiet busy; do
        looks "gate-$run" | rows "$counts"'
            group_by([.server, .connections]) | map(.[-1] + {gate: (map(.gate | select(. != "inconclusive")) + ["inconclusive"])[0]})
            | group_by(.server | split("-")[0] | tonumber)[] | ["epoll with more work or none, \($run) machine", "\(map(.change) | add / length * 1000 | round / 10)%"] + counts' --slurp --arg run "$run"
    done
}

headroom() {
    echo "| Program | Workload | Likely | Without io_uring | Measured | Bound |"
    echo "| --- | --- | --: | --: | --: | --: |"
    local run server name
    while IFS=: read -r run server name; do
        cells "$run" --baseline "${server}epoll" | rows '
            def points: . * 100 | round + 0;
            [[row($server + "epoll")], [row($server + "uring")]] | transpose[] | .[0] as $it
            | [$name, "\($it.connections) connections, \(if $it.traffic == "echo" then "\($it.work_us) µs of work" else $it.traffic end)",
                "\($it.io_uring_saving_low | points) to \($it.io_uring_saving_high | points)", ($it.saving_without_io_uring | points), (-.[1].change | points), ($it.io_uring_saving_max | points)]' \
            --arg server "$server" --arg name "$name"
    done <<'RUNS'
headroom:monoio-:An echo on monoio
headroom:compio-:The same on compio
headroom-http::http-serve
RUNS
}

case ${1:-} in
verdicts | bursts | slices | habits | same | broken | gate | headroom) "$1" ;;
*) echo "name a table: verdicts, bursts, slices, habits, same, broken, gate or headroom" >&2 && exit 2 ;;
esac
