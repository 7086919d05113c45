#!/bin/bash
# Starts the bert-jax agent on one worker and returns. Safe to run twice, and again after a reboot.
# The launcher fills in the agent: bert_jax/tpu/launcher/worker and its orders, zipped, in base64.
set -euo pipefail

export HOME=${HOME:-/root}  # A startup script has none.
folder=$HOME/.cache/bert-jax/worker
mkdir -p "$folder"
cd "$folder"

base64 --decode >"agent.$$" <<'AGENT'
@AGENT@
AGENT
mv "agent.$$" @RESOURCE@.pyz

# libtpu locks memory and opens many files, and a service starts with low limits on both.
ulimit -l unlimited 2>/dev/null || true
ulimit -n "$(ulimit -Hn)" 2>/dev/null || true
exec python3 "$folder/@RESOURCE@.pyz"
