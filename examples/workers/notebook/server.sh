#!/bin/sh
# Jupyter closes its kernels on SIGTERM, so the signal is held back until none is open.
set -u

drain() {
    while kill -0 "$server" && [ "$("$RECIPE/open_kernels.py")" != 0 ]; do
        sleep 1
    done
    kill "$server"
    wait "$server"
}

python3 -m jupyter_server --ip "$NOTEBOOK_ADDRESS" --port "$NOTEBOOK_PORT" --ServerApp.port_retries=0 &
server=$!
trap drain TERM
wait "$server"
