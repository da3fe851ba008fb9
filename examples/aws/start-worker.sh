#!/bin/sh
# Runs as root at the first boot only, so it enables a service that also starts when a parked machine does.
# The image holds the NVIDIA driver, the AWS CLI, the package gpuscale-worker and /opt/model/serve.
set -eu

# Fetched with the machine's own role, so that the password is in no user data.
database=$(aws ssm get-parameter --region us-east-1 --name /gpuscale/worker-database --with-decryption \
    --query Parameter.Value --output text)

umask 077
cat >/etc/gpuscale/worker.env <<END
GPUSCALE_DATABASE=$database
WORKER_FLAGS="--pool {{pool}} --machine {{machine}} --slots {{slots}} --ready-check nvidia-smi --spot-notice aws \
    --dead-man-after 1h --dead-man-command 'touch /run/gpuscale-worker/poweroff' --serve /opt/model/serve"
END
systemctl enable --now --no-block gpuscale-worker
