# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit 1
deps=$PWD/.deps

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

# The cores that this process may use. Plain nproc would answer with OMP_NUM_THREADS.
cores() { env -u OMP_NUM_THREADS nproc; }

# Installs those of the Debian packages that are missing.
apt_install() {
  if ! command -v dpkg-query >/dev/null; then
    die "this is not Debian or Ubuntu; docs/clusters.md shows how to build with conda or modules"
  fi
  local installed package missing=() as_root=()
  installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
  for package in "$@"; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  [[ ${SHARDTUNE_APT:-ON} != OFF ]] ||
    die "packages are missing; install them with: sudo apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      die "that needs root, and there is no sudo; docs/clusters.md shows how to build without it"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs what a build needs. Sets `cuda` and `architectures`, and exports where CUDA is.
set_up_build() {
  # In a conda environment, or on a system without apt, the libraries are the user's to provide.
  if [[ -e ${CONDA_PREFIX:-}/include/dnnl.h ]] || ! command -v apt-get >/dev/null; then
    scripts/setup wheels
  else
    scripts/setup
  fi
  # shellcheck disable=SC2034  # for the caller
  cuda=OFF architectures=''
  # shellcheck source=/dev/null
  source "$deps/env"
}

# pip_in FOLDER ARGUMENT...
# Runs pip in a virtual environment, which it makes if need be.
pip_in() {
  local folder=$1
  shift
  if [[ ! -x $folder/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    python3 -m venv "$folder"
  fi
  "$folder/bin/pip" --quiet --disable-pip-version-check "$@"
}

# Runs pip in the checkout's own virtual environment.
pip_here() { pip_in "$deps/venv" "$@"; }

# unpack_wheels FOLDER REQUIREMENT...
# Makes FOLDER hold those wheels and nothing else, unless it does already.
unpack_wheels() {
  local folder=$1
  shift
  [[ $(cat "$folder/.wheels" 2>/dev/null) != "$*" ]] || return 0
  say "fetching $*"
  rm -rf "$folder"
  # Only their headers and libraries are used, so the local Python's version must not matter.
  pip_here install --no-deps --no-compile --only-binary :all: --python-version 3.11 \
    --target "$folder" "$@"
  echo "$*" >"$folder/.wheels"
}

# unpack_conda_package FOLDER REQUIREMENT [--to-bundle]
# The same for a package of conda-forge.
unpack_conda_package() {
  local folder=$1
  [[ $(cat "$folder/.package" 2>/dev/null) != "${*:2}" ]] || return 0
  say "fetching $2"
  rm -rf "$folder"
  pip_here install py-rattler==0.30.0 &&
    "$deps/venv/bin/python" scripts/lib/conda_package.py "$@" &&
    echo "${*:2}" >"$folder/.package"
}
