#!/usr/bin/env bash
# Shrinks the run in a folder for keeping in git. Only the page is lost, which `onecore report` rebuilds.
set -euo pipefail
cd "$1"
rm report.html
sed -i 's/^ *//' run.json
shopt -s nullglob
zopfli trials.jsonl ./*.folded
rm trials.jsonl ./*.folded
