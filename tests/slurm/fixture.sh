# shellcheck shell=bash
# What the Slurm tests share: a folder to work in, and ways to submit and watch jobs. It takes the
# program from $1, and ends the test as skipped unless Slurm is asked for.

if [[ -z ${SHARDTUNE_TEST_SLURM:-} ]]; then
  echo "skipped: starts Slurm; as root, run scripts/setup slurm and set SHARDTUNE_TEST_SLURM=1"
  exit 77
fi

SHARDTUNE=$(realpath "$1")
root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/tests/slurm/cluster.sh"
# If the test itself runs in a job, that job's cluster must not hear from it.
unset "${!SLURM_@}" "${!SBATCH_@}"

work=$(mktemp -d)
cd "$work" || exit
finish() {
  local status=$?
  stop_cluster
  if ((status != 0)); then
    sed -i '/\] step [0-9]*\//d' ./*.out
    tail -n 30 ./*.log ./*.out
  fi
  rm -rf "$work"
}
trap finish EXIT

export SHARDTUNE SHARDTUNE_CACHE=$work/cache OMP_NUM_THREADS=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Two nodes on one host would give their shared memory the same names.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo

# shellcheck disable=SC2034  # for the tests
readonly run=("$root/tests/faults/job.yaml" --model_name_or_path "$root/tests/fixtures/models/llama"
  --train_file "$root/tests/fixtures/models/adamw/train.jsonl" --save_steps 50)
# shellcheck disable=SC2034
readonly two_nodes=(--nodes=2 --ntasks-per-node=1)

# submit NAME TEMPLATE [SBATCH OPTION...] -- [ARGUMENT...]; sets $job, and logs to NAME.out.
submit() {
  local options=("--output=$1.out") template=$root/launch/slurm/$2.sbatch
  shift 2
  while [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  job=$(sbatch --parsable "${options[@]}" "$template" "${@:2}")
}

# check DESCRIPTION COMMAND...
check() {
  "${@:2}" || {
    echo "FAILED: $1"
    exit 1
  }
  echo "ok after ${SECONDS} s: $1"
}

drain() { eventually "the queue is empty" queue_is_empty; }
job_shows() { [[ $(scontrol show job "$job") == *"$1"* ]]; }
says() { grep -q -- "$2" "$1.out"; }
saved_times() { (($(grep -c "which is saved" "$1.out") == $2)); }
same_adapter() { cmp {"$1","$2"}/adapter/adapter_model.safetensors; }
steps_in() { if [[ -e $1/metrics.jsonl ]]; then wc -l <"$1/metrics.jsonl"; else echo 0; fi; }
has_passed() { (($(steps_in "$1") > $2)); }

# Waits until the job in folder $1 has taken a few more steps, then pauses its rank 0, whose id it
# leaves in $paused. Slurm could not otherwise be sure of acting before so small a job ends.
pause_after_progress() {
  eventually "$1 trains" has_passed "$1" $(($(steps_in "$1") + 2))
  paused=$(sed 's/.*"pid":\([0-9]*\).*/\1/' "$1/status.json")
  kill -STOP "$paused"
}
await_restart() { eventually "job $job is requeued" job_shows "Restarts=$1"; }
