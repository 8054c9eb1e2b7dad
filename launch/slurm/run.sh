#!/usr/bin/env bash
# The body of every Slurm template: starts a rank for each task, passes stop signals on, and
# requeues a job that stopped with work left.
#
#   SHARDTUNE_LAUNCHER      srun or mpirun; srun if it offers PMIx, or SLURM_MPI_TYPE is set
#   SLURM_MPI_TYPE          srun's plugin, such as pmix_v3 or pmi2
#   SHARDTUNE_RETRIES       how often a job that failed is requeued; 0
#   SHARDTUNE_MAX_REQUEUES  after this many restarts of any kind, the job is left stopped; 100
set -euo pipefail
source "$(dirname "$0")/../common.sh"
[[ -n ${SLURM_JOB_ID:-} ]] || die "submit a template with sbatch; launch/mpirun.sh needs no Slurm"

# The last task of an array has the array's own id, which would mean all of its tasks.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
ask_slurm() { SLURM_TIME_FORMAT=%s squeue --noheader --jobs "$job" --format "$1" 2>/dev/null; }

# The user's choice, else the first PMIx on offer. Some sites have only one such as pmix_v3.
mpi_plugin() {
  if [[ ${SLURM_MPI_TYPE:-none} != none ]]; then
    echo "$SLURM_MPI_TYPE"
  elif [[ $(srun --mpi=list 2>&1) =~ pmix(_v[0-9]+)? ]]; then
    echo "${BASH_REMATCH[0]}"
  fi
}

set_launcher() {
  local plugin kind=mpirun
  plugin=$(mpi_plugin)
  [[ -z $plugin ]] || kind=srun
  case ${SHARDTUNE_LAUNCHER:-$kind} in
    srun)
      launcher=(srun ${plugin:+"--mpi=$plugin"} --kill-on-bad-exit=1)
      # Some versions of srun do not inherit it.
      [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || launcher+=("--cpus-per-task=$SLURM_CPUS_PER_TASK")
      # --gpus-per-task would hide a rank's neighbours from NCCL.
      [[ -z ${SLURM_GPUS_PER_TASK:-} ]] || launcher+=("--gpu-bind=${SLURM_GPU_BIND:-none}")
      ;;
    mpirun)
      set_mpirun_command
      launcher=("${mpirun_command[@]}")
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
