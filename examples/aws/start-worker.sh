#!/bin/sh
# Runs as root at the first boot only, so it installs a service that also starts when a parked machine does.
# The image holds the NVIDIA driver, the AWS CLI, gpuscale-worker and /opt/model/serve.
set -eu

# Fetched with the machine's own role, so that the password is in no user data.
mkdir -p /etc/gpuscale
(umask 077 && aws ssm get-parameter --region us-east-1 --name /gpuscale/worker-database --with-decryption \
    --query Parameter.Value --output text >/etc/gpuscale/database)

cat >/etc/systemd/system/gpuscale-worker.service <<'UNIT'
[Unit]
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=gpuscale-worker --database file:/etc/gpuscale/database --pool {{pool}} --machine {{machine}} \
    --slots {{slots}} --ready-check nvidia-smi --spot-notice aws --dead-man-after 1h --dead-man-command poweroff \
    --serve /opt/model/serve
Restart=on-failure
RestartSec=5
KillMode=mixed

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now --no-block gpuscale-worker
