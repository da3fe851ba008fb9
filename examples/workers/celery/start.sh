#!/bin/sh
# start.sh APP [CELERY WORKER OPTION]...
# Runs a Celery worker as a listener, one task to a slot. The application needs no change.
set -eu

app=$1
shift
here=$(dirname "$(readlink -f "$0")")
# The arguments reach Celery through a second shell, so each is quoted for it.
command=$(python3 -c 'import shlex, sys; print(shlex.join(sys.argv[1:]))' \
    python3 -m celery --app "$app" worker --include gpuscale_busy --concurrency "${GPUSCALE_SLOTS:-1}" \
    --prefetch-multiplier 1 "$@")

BUSY_FOLDER=$(mktemp -d)
export BUSY_FOLDER PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}"
# shellcheck disable=SC2016 # the worker's shell expands it
exec gpuscale-worker --supervise "exec $command" --busy-files "$BUSY_FOLDER/*.pid" --cleanup 'rm -r "$BUSY_FOLDER"'
