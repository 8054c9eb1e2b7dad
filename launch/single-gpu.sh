#!/usr/bin/env bash
# Trains on one GPU, and refuses to run without one.
#
#   launch/single-gpu.sh [--gpu INDEX] [COMMAND] [FILE.yaml] [--key value ...]
set -euo pipefail
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == --gpu ]]; then
  (($# >= 2)) || die "--gpu needs the index that nvidia-smi shows"
  export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$2
  shift 2
fi
set_command "$@" --device cuda
exec "${command[@]}"
