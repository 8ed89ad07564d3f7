#!/bin/sh
# Builds the peers and runs them beside onecore's servers.
#
#     peers/run.sh [PLAN] [SWEEP FLAGS]
#
# PLAN is one of the plan files in this folder, without `.toml`; the default is `echo`.
set -eu
peers=$(dirname "$0")
case "${1:--}" in
-*) plan="echo" ;;
*) plan=$1 && shift ;;
esac
cargo build --release --locked --manifest-path "$peers/Cargo.toml" --target-dir "$peers/target"
PATH=$PATH:/usr/sbin exec "$peers/../run.sh" --plan "$peers/$plan.toml" "$@"
