#!/usr/bin/env bash
# Rewrites the figures and charts of the docs from the runs under results/. With --check, it changes
# nothing and fails if any is out of date.
#
# Generated text stands between `<!-- end -->` and one of `<!-- report RUN SECTION [FLAGS] -->`,
# `<!-- answer RUN [LINES] -->`, `<!-- example RUN -->`, `<!-- calibration TABLE -->` and
# `<!-- verdicts -->`. A chart is any image named charts/RUN.CHART.svg.
set -euo pipefail
cd "$(dirname "$0")/.."

mode=${1:-}
if [ -z "${ONECORE:-}" ]; then
    cargo build --quiet --locked --bin onecore
    export ONECORE=${CARGO_TARGET_DIR:-target}/debug/onecore
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

report() { "$ONECORE" report "results/$1" --format markdown --section "${@:2}"; }

# Counts the comparisons of the runs that results/README.md shows.
verdicts() {
    sed -nE 's/^<!-- report ([^ ]+) summary -->$/\1/p' results/README.md | while read -r run; do
        "$ONECORE" report "results/$run" --format json
    done | jq --slurp --raw-output '[.[].cells[] | select(.server != "control").verdict] as $all
        | [("better|worse|same", "client-bound", "unclear") as $kind | $all | map(select(test($kind))) | length]
        | "Of these \(add) comparisons, \(.[0]) have a verdict (\(100 * .[0] / add | floor)%). "
            + "The client was the limit in \(.[1]), and \(.[2]) are unclear."'
}

# The steps from a time for a round trip to a verdict, for one padded cell.
example() {
    echo '| server | a round trip, µs | padding | its own | a second | change | 99% interval | verdict |'
    echo '| --- | --: | --: | --: | --: | --: | --: | --- |'
    "$ONECORE" report "results/$1" --format json | jq --raw-output '
        def us: . * 100 | round / 100;
        def percent: if . == null then "" else "\(if . > 0 then "+" else "" end)\(. * 1000 | round / 10)%" end;
        .cells[] | select(.placement == "padded" and .connections == 32 and .size_bytes == 64) | (1e6 / .paired_value) as $own
        | [.server, ($own + .padding_us | us), (.padding_us | us), ($own | us), (.paired_value | round), (.change | percent),
            ([.change_low, .change_high | values | percent] | join(" to ")), .verdict]
        | "| \(map(tostring) | join(" | ")) |"'
}

# The first line of a run's summary, and so many of those that give its cause.
answer() {
    report "$1" summary | awk -v causes="${2:-0}" 'NR == 1; /^- / && n < causes { if (!n++) print ""; print }'
}

expand() {
    local line generated=false words
    while IFS= read -r line; do
        [ "$line" != '<!-- end -->' ] || generated=false
        $generated || printf '%s\n' "$line"
        [[ $line =~ ^'<!-- '(.*)' -->'$ ]] || continue
        read -ra words <<<"${BASH_REMATCH[1]}"
        case ${words[0]} in
        report) report "${words[@]:1}" ;;
        answer | example) "${words[@]}" ;;
        calibration) results/calibration.sh "${words[1]}" ;;
        verdicts) verdicts ;;
        *) continue ;;
        esac </dev/null
        generated=true
    done
}

stale=false
settle() {
    if [ "$mode" != --check ]; then
        cp "$1" "$2"
    elif ! cmp --silent "$1" "$2"; then
        echo "$2 is out of date; run docs/generate.sh" >&2
        stale=true
    fi
}

for page in README.md docs/*.md results/*.md; do
    expand <"$page" >"$scratch/page"
    settle "$scratch/page" "$page"
done
while read -r chart; do
    "$ONECORE" report "results/${chart%%.*}" --svg "$scratch" >/dev/null
    settle "$scratch/${chart#*.}" "docs/charts/$chart"
done < <(sed -nE 's/.*\((docs\/)?charts\/(.*\.svg)\).*/\2/p' README.md docs/*.md)

bytes=$(git ls-files -z results | xargs -0 cat | wc -c)
if [ "$bytes" -ge 5000000 ]; then
    echo "results/ holds $bytes bytes, over its limit of 5 MB; shorten a run or drop one" >&2
    stale=true
fi
! $stale
