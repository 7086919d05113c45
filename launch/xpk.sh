#!/bin/bash
# Runs `bert-jax pretrain` on a GKE cluster that xpk made, with an image built from the Dockerfile.
#
#     CLUSTER=my-cluster ZONE=us-east5-a TPU=v6e-16 IMAGE=... NAME=bert \
#         launch/xpk.sh --config bert-base --data gs://my-bucket/corpus --out gs://my-bucket/run
#
# SLICES (1) and MAX_RESTARTS (20) are optional. A restart resumes from the newest checkpoint.
set -euo pipefail

# xpk pastes the command into YAML and a shell script, so the arguments travel in base64.
arguments=$(printf '%s\0' "$@" | base64 | tr -d '\n')
command="mapfile -d '' -t words < <(echo $arguments | base64 --decode)"
command+='; exec bert-jax pretrain --platform tpu "${words[@]}"'

exec xpk workload create \
  --workload "${NAME:?}" --cluster "${CLUSTER:?}" --zone "${ZONE:?}" \
  --tpu-type "${TPU:?}" --num-slices "${SLICES:-1}" --docker-image "${IMAGE:?}" \
  --max-restarts "${MAX_RESTARTS:-20}" --command "$command"
