#!/usr/bin/env bash
# Trains under Open MPI, one rank for each GPU. Ctrl-C or SIGTERM saves and exits with 75.
#
#   launch/mpirun.sh [-np RANKS] [--hostfile FILE] [COMMAND] [FILE.yaml] [--key value ...]
#
# A hostfile has a line such as `node1 slots=8` for each host, with a slot for each GPU. With
# neither option, the job takes every visible GPU of this machine. All hosts must see the program
# and its files at the same paths.
set -euo pipefail
source "$(dirname "$0")/common.sh"

count_gpus() {
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
  else
    nvidia-smi -L 2>/dev/null | grep -c '^GPU'
  fi
}

placement=()
while [[ ${1:-} =~ ^(-np|-n|--hostfile)$ ]]; do
  (($# >= 2)) || die "$1 needs a value"
  placement+=("$1" "$2")
  shift 2
done
if ((${#placement[@]} == 0)); then
  gpus=$(count_gpus) || die "this machine shows no GPU; give -np RANKS or --hostfile FILE"
  placement=(-np "$gpus")
fi

set_command "$@"
set_mpirun_command
run_with_stop_signals "${mpirun_command[@]}" "${placement[@]}" "${command[@]}"
