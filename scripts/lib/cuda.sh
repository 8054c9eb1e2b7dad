# shellcheck shell=bash disable=SC2154  # common.sh sets $deps
# Finds what a CUDA build needs, and fetches what is missing from NVIDIA's wheels, without root.

readonly toolkit_wheels=(
  nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88
  nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
  nvidia-cuda-culibos==13.0.85 nvidia-cublas==13.1.0.3
)
readonly cudnn_version=9.19.0.56 nccl_version=2.28.9 frontend_version=1.18.0
readonly oldest_toolkit=1209 oldest_driver_for_wheels=580

has_nvidia_gpu() {
  [[ -e /dev/nvidiactl ]] || nvidia-smi -L >/dev/null 2>&1 ||
    grep -qsx 0x10de /sys/bus/pci/devices/*/vendor
}

# Such as "86-real;90-real". Empty if no driver answers.
local_architectures() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    sed -nE 's/^([0-9]+)\.([0-9])$/\1\2-real/p' | sort -u | paste -sd ';'
}

# 13.0 is 1300.
version_of_nvcc() {
  "$1" --version 2>/dev/null | awk -F '[ .,]' '/release/ { print $6 * 100 + $7 }'
}

# Prints the first nvcc that is new enough, if any is.
find_nvcc() {
  local nvcc version
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    version=$(version_of_nvcc "$nvcc") || continue
    ((${version:-0} >= oldest_toolkit)) || continue
    readlink -f "$nvcc"
    return
  done
}

# Prints the path of the nvcc that it unpacks.
fetch_toolkit() {
  local driver library root=$deps/cuda/nvidia/cu13
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || driver=
  if [[ $driver =~ ^[0-9]+ ]] && ((BASH_REMATCH[0] < oldest_driver_for_wheels)); then
    die "this machine has no CUDA 12.9 or later, and its driver ${BASH_REMATCH[0]} is too old for" \
      "the CUDA 13 that can be fetched. Install CUDA 12.9 or driver $oldest_driver_for_wheels," \
      "or set SHARDTUNE_CUDA=OFF to build for the CPU alone"
  fi
  unpack_wheels "$deps/cuda" "${toolkit_wheels[@]}" >&2
  # Wheels hold no links, and the compiler and CMake look for these.
  ln -sfn lib "$root/lib64"
  for library in "$root"/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%%.so.*}.so"
  done
  echo "$root/bin/nvcc"
}

# has_header NAME ROOT...
has_header() {
  local name=$1 root
  shift
  for root in "$@"; do
    [[ -z $root || ! -e $root/include/$name ]] || return 0
  done
  return 1
}

# Prints the shell lines that configure the build. A machine with a GPU gets CUDA or an error.
set_up_cuda() {
  local wanted=${SHARDTUNE_CUDA:-AUTO} architectures=${CUDAARCHS:-} nvcc='' roots=()
  case $wanted in
    OFF | wheels) ;;
    AUTO | ON) nvcc=$(find_nvcc) ;;
    *) die "SHARDTUNE_CUDA is '$wanted'; it must be AUTO, ON, OFF or wheels" ;;
  esac
  if [[ $wanted == OFF ]] || { [[ $wanted == AUTO ]] && ! has_nvidia_gpu; }; then
    [[ $wanted == OFF ]] ||
      say "no NVIDIA GPU: building for the CPU alone. SHARDTUNE_CUDA=ON builds for GPUs elsewhere"
    echo "cuda=OFF"
    return
  fi
  [[ $wanted != AUTO || -n $architectures ]] || architectures=$(local_architectures)
  say "building for the CPU and for GPUs of ${architectures:-every supported architecture}"

  if [[ -n $nvcc ]]; then
    roots=("${nvcc%/bin/nvcc}" /usr /usr/local "${CONDA_PREFIX:-}" "${CUDNN_ROOT:-}"
      "${CUDNN_HOME:-}" "${NCCL_ROOT:-}" "${NCCL_HOME:-}")
  else
    nvcc=$(fetch_toolkit)
  fi
  local major=$(($(version_of_nvcc "$nvcc") / 100))
  printf 'cuda=ON\narchitectures=%q\nexport CUDACXX=%q\n' "$architectures" "$nvcc"
  if ! has_header cudnn.h "${roots[@]}"; then
    unpack_wheels "$deps/cudnn" "nvidia-cudnn-cu$major==$cudnn_version" >&2
    printf 'export CUDNN_ROOT=%q\n' "$deps/cudnn/nvidia/cudnn"
  fi
  if ! has_header nccl.h "${roots[@]}"; then
    unpack_wheels "$deps/nccl" "nvidia-nccl-cu$major==$nccl_version" >&2
    printf 'export NCCL_ROOT=%q\n' "$deps/nccl/nvidia/nccl"
  fi
  unpack_wheels "$deps/cudnn-frontend" "nvidia-cudnn-frontend==$frontend_version" >&2
}
