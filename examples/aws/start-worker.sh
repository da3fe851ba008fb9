#!/bin/sh
# Runs as root at a machine's first boot. The image holds the NVIDIA driver, the AWS CLI, gpuscale-worker and
# /opt/model/serve.
set -eu

# Fetched with the machine's own role, so that the password is in no user data.
umask 077
aws ssm get-parameter --region us-east-1 --name /gpuscale/worker-database --with-decryption \
    --query Parameter.Value --output text >/run/gpuscale-database

systemd-run --unit=gpuscale-worker --property=Restart=on-failure --property=KillMode=mixed \
    gpuscale-worker --database file:/run/gpuscale-database \
    --pool '{{pool}}' --machine '{{machine}}' --slots '{{slots}}' \
    --ready-check nvidia-smi --spot-notice aws --dead-man-after 1h --dead-man-command poweroff \
    --serve /opt/model/serve
