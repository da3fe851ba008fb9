#!/bin/sh
# JUPYTER_TOKEN=... start.sh ADDRESS PORT
# Runs a Jupyter server as a listener that is busy while a kernel is open. Its URL is the listener's name.
# shellcheck disable=SC2016 # the worker's shell expands the variables
set -eu

: "${JUPYTER_TOKEN:?must be set}"
RECIPE=$(dirname "$(readlink -f "$0")")
export RECIPE NOTEBOOK_ADDRESS="$1" NOTEBOOK_PORT="$2" NOTEBOOK_URL="http://$1:$2"

exec gpuscale-worker --name "$NOTEBOOK_URL" --supervise 'exec "$RECIPE/server.sh"' \
    --busy-check '"$RECIPE/open_kernels.py"'
