#!/usr/bin/env bash
# Rewrites the docs' tables and chart from the runs under results/. With --check, it changes
# nothing and fails if any is out of date.
#
# A table stands between `<!-- report RUN SECTION [FLAGS] -->` and `<!-- end -->`.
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

mode=${1:-}
for page in README.md docs/*.md; do
    expand <"$page" >"$scratch/page"
    settle "$scratch/page" "$page"
done
"$onecore" report results/quick --svg "$scratch" >/dev/null
settle "$scratch/ratio-by-connections.svg" docs/headline.svg

bytes=$(git ls-files -z results | xargs -0 cat | wc -c)
if [ "$bytes" -ge 5000000 ]; then
    echo "results/ holds $bytes bytes, over its limit of 5 MB; gzip a trials.jsonl or drop a run" >&2
    stale=true
fi
! $stale
