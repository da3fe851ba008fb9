#!/bin/bash
# Piped to bash as root, at the first boot only, so it enables a service that outlasts a reboot.
# The template holds the NVIDIA driver, the package gpuscale-worker and /opt/app/run-job.
set -eu

# shellcheck disable=SC1083 # the controller fills in the placeholder
database={{env:WORKER_DATABASE_URL}}

umask 077
cat >/etc/gpuscale/worker.env <<END
GPUSCALE_DATABASE=$database
WORKER_FLAGS="--pool {{pool}} --machine {{machine}} --slots {{slots}} --ready-check nvidia-smi --exec /opt/app/run-job"
END
systemctl enable --now --no-block gpuscale-worker
