#!/bin/bash
# Piped to bash as root, at the first boot only, so it installs a service that outlasts a reboot.
# The template holds the NVIDIA driver, gpuscale-worker and /opt/app/run-job.
set -eu

mkdir -p /etc/gpuscale
# shellcheck disable=SC1083 # the controller fills in the placeholder
(umask 077 && printf %s {{env:WORKER_DATABASE}} >/etc/gpuscale/database)

cat >/etc/systemd/system/gpuscale-worker.service <<'UNIT'
[Unit]
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=gpuscale-worker --database file:/etc/gpuscale/database --pool {{pool}} --machine {{machine}} \
    --slots {{slots}} --ready-check nvidia-smi --exec /opt/app/run-job
Restart=on-failure
RestartSec=5
KillMode=mixed

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now --no-block gpuscale-worker
