#!/bin/sh
# Runs nginx as one process on loopback, with GET /plaintext and the files beneath ROOT.
#
#     peers/nginx.sh PORT [ROOT]
#
# The settings are those that nginx's users reach for when they want speed. It keeps no cache of
# open files, and neither does http-serve.
set -eu
port=$1
root=$(realpath "${2:-/dev/null}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 0' INT TERM
ln -s "$root" "$work/root"

cat >"$work/nginx.conf" <<CONFIG
daemon off;
master_process off;
pid nginx.pid;
events {
    worker_connections 8192;
    multi_accept on;
}
http {
    access_log off;
    server_tokens off;
    etag off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000000;
    default_type application/octet-stream;
$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "    ${kind}_temp_path $kind;"; done)
    server {
        listen 127.0.0.1:$port backlog=4096;
        root root;
        location = /plaintext {
            default_type text/plain;
            return 200 "Hello, World!";
        }
    }
}
CONFIG
prlimit --pid $$ --nofile="$(awk '/Max open files/ { print $5 }' /proc/$$/limits)"
PATH=$PATH:/usr/sbin nginx -p "$work" -e stderr -c nginx.conf
