#!/bin/bash
# Makes VENV, a Python 3.12 environment with the pinned dependencies and the bert_jax package in CODE.
# Safe to run again. Needs only the image's system python3, however old.
#
#     setup.sh VENV CODE
set -euo pipefail

uv_version=0.13.15
venv=$1
code=$(cd "$2" && pwd)
pins=$(dirname "$0")/requirements.txt
tools=$venv-uv-$uv_version

if [ ! -x "$tools/bin/uv" ]; then
  if ! python3 -m pip --version >/dev/null 2>&1; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo -n)
    # On a new VM, unattended upgrades may hold the package lock for minutes.
    "${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 update
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq -o DPkg::Lock::Timeout=300 install python3-pip >/dev/null
  fi
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
    --upgrade --only-binary :all: --target "$tools" "uv==$uv_version"
fi

# uv fetches Python 3.12 if the image has none.
"$tools/bin/uv" venv --quiet --no-project --allow-existing --python 3.12 "$venv"
"$tools/bin/uv" pip sync --quiet --python "$venv/bin/python" "$pins"

# The package runs from CODE as it is, so nothing is built and no other release can take its place.
printf '%s\n' "$code" >"$venv/lib/python3.12/site-packages/bert-jax.pth"
"$venv/bin/python" -I -m bert_jax --version
