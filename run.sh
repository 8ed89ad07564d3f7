#!/bin/sh
# Builds in release, then runs `onecore sweep` with these arguments.
set -eu
manifest="$(dirname "$0")/Cargo.toml"
cargo build --release --locked --manifest-path "$manifest"
exec cargo run --release --locked --quiet --manifest-path "$manifest" -- sweep "$@"
