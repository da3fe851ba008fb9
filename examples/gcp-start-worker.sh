#!/bin/sh
# Runs as root at every boot. The image holds the NVIDIA driver, gcloud, gpuscale-worker and /opt/app/run-job.
set -eu

# The connection string stays out of the machine's metadata, which every viewer of the project can read.
umask 077
gcloud secrets versions access latest --secret=gpuscale-worker-database >/run/gpuscale-database

systemd-run --unit=gpuscale-worker --property=Restart=on-failure --property=RestartSec=5 --property=KillMode=mixed \
    gpuscale-worker --database file:/run/gpuscale-database --pool '{{pool}}' --machine '{{machine}}' \
    --slots '{{slots}}' --ready-check nvidia-smi --spot-notice gcp --exec /opt/app/run-job
