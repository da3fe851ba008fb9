#!/bin/sh
# Runs as root at every boot. The image holds the NVIDIA driver, gcloud, the package gpuscale-worker and
# /opt/app/run-job.
set -eu

# The connection string stays out of the machine's metadata, which every viewer of the project can read.
database=$(gcloud secrets versions access latest --secret=gpuscale-worker-database)

umask 077
cat >/etc/gpuscale/worker.env <<END
GPUSCALE_DATABASE=$database
WORKER_FLAGS="--pool {{pool}} --machine {{machine}} --slots {{slots}} --ready-check nvidia-smi --spot-notice gcp \
    --exec /opt/app/run-job"
END
systemctl start --no-block gpuscale-worker
