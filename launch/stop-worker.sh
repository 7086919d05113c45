#!/bin/bash
# The shutdown script. On a preemption notice it lets training save while the network is still up.
lock=${HOME:-/root}/.cache/bert-jax/worker/lock

# The number in the file is the agent's only while the lock is held.
if [ -e "$lock" ] && ! flock --nonblock "$lock" true; then
  read -r pid _ <"$lock"
  kill -TERM "$pid"
  flock --wait 120 "$lock" true
fi
