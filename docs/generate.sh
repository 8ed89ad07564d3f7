#!/usr/bin/env bash
# Rewrites the figures and charts of the docs from the runs under results/. With --check, it changes
# nothing and fails if any is out of date.
#
# Generated text stands between `<!-- end -->` and one of `<!-- report RUN SECTION [FLAGS] -->`,
# `<!-- answer RUN -->`, `<!-- calibration TABLE -->` and `<!-- verdicts -->`. A chart is any image
# named charts/RUN.CHART.svg.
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

expand() {
    local line generated=false words
    while IFS= read -r line; do
        [ "$line" != '<!-- end -->' ] || generated=false
        $generated || printf '%s\n' "$line"
        [[ $line =~ ^'<!-- '(.*)' -->'$ ]] || continue
        read -ra words <<<"${BASH_REMATCH[1]}"
        case ${words[0]} in
        report) report "${words[@]:1}" ;;
        answer) report "${words[1]}" summary | sed -n 1p ;;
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
done < <(sed -nE 's/.*\(charts\/(.*\.svg)\).*/\1/p' docs/*.md)

bytes=$(git ls-files -z results | xargs -0 cat | wc -c)
if [ "$bytes" -ge 5000000 ]; then
    echo "results/ holds $bytes bytes, over its limit of 5 MB; shorten a run or drop one" >&2
    stale=true
fi
! $stale
