#!/usr/bin/env bash
# Installs what the Python module's tests need, and runs them on a built program.
#
#   tests/python/python_test.sh build/shardtune [PYTEST OPTION ...]
set -euo pipefail
SHARDTUNE=$(realpath "$1")
shift
source "$(dirname "$0")/../../scripts/lib/common.sh"

readonly venv=$deps/pytest
readonly packages=(certifi datasets==5.2.0 ipykernel==7.4.0 nbclient==0.11.0 pandas pytest==9.2.0)
if [[ $(cat "$venv/.wheels" 2>/dev/null) != "${packages[*]}" ]]; then
  pip_in "$venv" install --no-compile "${packages[@]}"
  echo "${packages[*]}" >"$venv/.wheels"
fi

export SHARDTUNE PYTHONPATH=$PWD/python
exec "$venv/bin/python" -m pytest --verbose tests/python "$@"
