#!/bin/sh
# Runs at a machine's first boot. The image holds gpuscale-worker, the AWS CLI and /opt/model/serve.
set -eu

# Fetched with the machine's own role, so that the password is in no user data.
GPUSCALE_DATABASE=$(aws ssm get-parameter --region us-east-1 --name /gpuscale/worker-database \
    --with-decryption --query Parameter.Value --output text)
export GPUSCALE_DATABASE

exec gpuscale-worker --pool '{{pool}}' --machine '{{machine}}' --slots '{{slots}}' \
    --ready-check nvidia-smi --spot-notice aws \
    --dead-man-after 1h --dead-man-command poweroff \
    --serve /opt/model/serve
