#!/usr/bin/env bash
# The body of every Slurm template: starts a rank for each task, passes stop signals on, and
# requeues a job that stopped with work left.
#
#   SHARDTUNE_LAUNCHER      srun or mpirun; srun if it offers PMIx
#   SHARDTUNE_RETRIES       how often a job that failed is requeued; 0
#   SHARDTUNE_MAX_REQUEUES  after this many restarts of any kind, the job is left stopped; 100
set -euo pipefail
source "$(dirname "$0")/../common.sh"
[[ -n ${SLURM_JOB_ID:-} ]] || die "submit a template with sbatch; launch/mpirun.sh needs no Slurm"

# The last task of an array has the array's own id, which would mean all of its tasks.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
ask_slurm() { SLURM_TIME_FORMAT=%s squeue --noheader --jobs "$job" --format "$1" 2>/dev/null; }

set_launcher() {
  local kind=mpirun
  [[ $(srun --mpi=list 2>&1) != *pmix* ]] || kind=srun
  case ${SHARDTUNE_LAUNCHER:-$kind} in
    srun)
      launcher=(srun --mpi=pmix --kill-on-bad-exit=1)
      # Some versions of srun do not inherit it.
      [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || launcher+=("--cpus-per-task=$SLURM_CPUS_PER_TASK")
      ;;
    mpirun)
      set_mpirun_command
      # Slurm's own SIGTERM reaches mpirun too, which by default kills the ranks within 2 s. It may
      # sit out twice this time whenever a job ends early, so more is not better.
      launcher=("${mpirun_command[@]}" --mca odls_base_sigkill_timeout 10)
      ;;
    *) die "SHARDTUNE_LAUNCHER is '$SHARDTUNE_LAUNCHER'; it must be srun or mpirun" ;;
  esac
}

# Counts this failure, in a file that outlives the requeue, and says whether to try again.
may_retry() {
  ((${SHARDTUNE_RETRIES:-0} > 0)) || return 1
  echo "$1" >>"$failures"
  (($(wc -l <"$failures") <= SHARDTUNE_RETRIES))
}

requeue() {
  if ((${SLURM_RESTART_COUNT:-0} >= ${SHARDTUNE_MAX_REQUEUES:-100})); then
    echo "not requeued: the job has restarted ${SLURM_RESTART_COUNT:-0} times" >&2
    return 1
  fi
  echo "requeueing job $job, which $1" >&2
  scontrol requeue "$job"
}

# Slurm before 23.02 does not export it.
end_time=$(ask_slurm %e) || end_time=
[[ ! $end_time =~ ^[0-9]+$ ]] || export SLURM_JOB_END_TIME=$end_time

set_command "$@"
set_launcher
status=0
run_with_stop_signals "${launcher[@]}" "${command[@]}" || status=$?
# A signal can reach ranks that are too young to catch it.
[[ -z $stop_requested ]] || ((status <= 2)) || status=75

# A job in any other state was cancelled, or is being requeued by Slurm itself.
[[ $(ask_slurm %T) == RUNNING && ${command[1]} == train ]] || exit "$status"
failures=.shardtune-failures-$job
case $status in
  0 | 2) ;;
  75) requeue "stopped with work left" && exit "$status" ;;
  *) may_retry "$status" && requeue "failed with status $status" && exit "$status" ;;
esac
rm -f "$failures"
exit "$status"
