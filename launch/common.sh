# shellcheck shell=bash
# What the launch scripts share.

launch_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

die() {
  echo "error: $*" >&2
  exit 2
}

# set_command [COMMAND] [ARGUMENT...]
# Fills the array `command`. The program is $SHARDTUNE, the one that was built or installed with
# these scripts, or the one on the PATH. The command is `train` unless another comes first.
set_command() {
  local program=${SHARDTUNE:-} candidate
  for candidate in "$launch_folder"/{../build,../../../bin}/shardtune; do
    [[ -n $program || ! -x $candidate ]] || program=$candidate
  done
  program=$(command -v "${program:-shardtune}") ||
    die "cannot find ${SHARDTUNE:-shardtune}; build it with scripts/build, or set SHARDTUNE"
  case ${1:-} in
    train | eval | predict | bench | doctor) ;;
    *) set -- train "$@" ;;
  esac
  # shellcheck disable=SC2034  # for the caller
  command=("$(realpath "$program")" "$@")
}

# Fills the array `mpirun_command`, after set_command. Variables go by name, so no token shows in a
# process list.
set_mpirun_command() {
  # Left to itself, mpirun would tie each rank of a small job to a single core.
  mpirun_command=(mpirun --bind-to none)
  local name
  for name in $(compgen -e); do
    case $name in
      PATH | LD_LIBRARY_PATH | XDG_CACHE_HOME | SLURM_JOB_END_TIME | SHARDTUNE_* | HF_* | NCCL_* | \
        OMP_* | UCX_* | FI_* | *_proxy | *_PROXY)
        mpirun_command+=(-x "$name")
        ;;
    esac
  done
  # Slurm's own SIGTERM would make mpirun kill the ranks before they had saved.
  [[ -z ${SLURM_JOB_ID:-} ]] || mpirun_command=("${command[0]}" --shield "${mpirun_command[@]}")
}

# Runs a launcher and returns its status. Sets `stop_requested` if a stop signal came meanwhile.
#
# mpirun and srun answer SIGTERM, SIGHUP and SIGINT by killing the ranks, but they pass
# SIGUSR1 on and wait. So the launcher gets a session of its own, out of a terminal's reach, and
# every stop signal is sent to it as SIGUSR1. A second Ctrl-C ends the job unsaved, but only once
# two seconds have ticked, since `timeout` and other wrappers deliver a signal twice.
run_with_stop_signals() {
  local launcher='' interrupted_at='' status
  stop_requested=''
  # shellcheck disable=SC2317  # the traps call it
  pass_on() {
    stop_requested=1
    [[ -z $launcher ]] || kill "-$1" "$launcher" 2>/dev/null || true
  }
  # shellcheck disable=SC2317
  interrupt() {
    interrupted_at=${interrupted_at:-$SECONDS}
    if ((SECONDS - interrupted_at < 2)); then pass_on USR1; else pass_on HUP; fi
  }
  trap 'pass_on USR1' USR1 USR2 TERM HUP XCPU
  trap interrupt INT
  [[ -z $stop_requested ]] || return 75
  setsid "$@" </dev/null &
  launcher=$!
  # A signal makes `wait` return before the launcher has ended.
  while kill -0 "$launcher" 2>/dev/null; do wait "$launcher" || true; done
  wait "$launcher" && status=0 || status=$?
  return "$status"
}
