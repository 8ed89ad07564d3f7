#!/usr/bin/env bash
# Rewrites the docs' tables and chart from the runs under results/. With --check, it changes
# nothing and fails if any is out of date.
#
# A table stands between `<!-- report RUN SECTION [FLAGS] -->` or `<!-- calibration TABLE -->`, and
# `<!-- end -->`.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --quiet --locked --bin onecore
onecore=${CARGO_TARGET_DIR:-target}/debug/onecore
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

expand() {
    local line generated=false words
    while IFS= read -r line; do
        [ "$line" != '<!-- end -->' ] || generated=false
        $generated || printf '%s\n' "$line"
        if [[ $line =~ ^'<!-- report '(.*)' -->'$ ]]; then
            read -ra words <<<"${BASH_REMATCH[1]}"
            "$onecore" report "results/${words[0]}" --format markdown --section "${words[@]:1}"
            generated=true
        elif [[ $line =~ ^'<!-- calibration '(.*)' -->'$ ]]; then
            ONECORE=$onecore results/calibration.sh "${BASH_REMATCH[1]}" </dev/null
            generated=true
        elif [ "$line" = '<!-- verdicts -->' ]; then
            generated=true
        fi
    done
}

stale=false
settle() {
    if [ "${mode:-}" != --check ]; then
        cp "$1" "$2"
    elif ! cmp --silent "$1" "$2"; then
        echo "$2 is out of date; run docs/generate.sh" >&2
        stale=true
    fi
}

# Counts the marks in the tables of all pages, and puts that after `<!-- verdicts -->`.
count_verdicts() {
    marks() { cat "$scratch"/*.md | grep '^|' | grep -oE "[0-9] ($1) \|" | wc -l; }
    local told limited unclear all change='[-+][0-9]+%'
    told=$(marks "$change(\\\\\\*| same)?") limited=$(marks "\\($change\\)") unclear=$(marks "$change ±[0-9%?]+")
    all=$((told + limited + unclear))
    sed -i "/^<!-- verdicts -->$/a Of the $all comparisons in the README and these pages, $told have a verdict \
($((100 * told / all))%). The client was the limit in $limited, and $unclear are unclear." "$scratch/choosing.md"
}

mode=${1:-}
for page in README.md docs/*.md; do
    expand <"$page" >"$scratch/${page#docs/}"
done
count_verdicts
for page in README.md docs/*.md; do
    settle "$scratch/${page#docs/}" "$page"
done
"$onecore" report results/quick --svg "$scratch" >/dev/null
settle "$scratch/map-burst-throughput.svg" docs/echo.svg

bytes=$(git ls-files -z results | xargs -0 cat | wc -c)
if [ "$bytes" -ge 5000000 ]; then
    echo "results/ holds $bytes bytes, over its limit of 5 MB; shorten a run or drop one" >&2
    stale=true
fi
! $stale
