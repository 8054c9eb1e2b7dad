#!/usr/bin/env bash
# Submits the shipped templates to a real Slurm of two nodes, which it starts and stops itself.
#
#   SHARDTUNE_TEST_SLURM=1 tests/slurm/slurm_test.sh build/shardtune
set -euo pipefail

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
cd "$work"
finish() {
  local status=$?
  stop_cluster
  ((status == 0)) || tail -n 30 ./*.log ./*.out
  rm -rf "$work"
}
trap finish EXIT

export SHARDTUNE SHARDTUNE_CACHE=$work/cache OMP_NUM_THREADS=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Two nodes on one host would give their shared memory the same names.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo

readonly run=("$root/tests/faults/job.yaml" --model_name_or_path "$root/tests/fixtures/models/llama"
  --train_file "$root/tests/fixtures/models/adamw/train.jsonl" --save_steps 50)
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

start_cluster "$work"

readonly steps=400
SHARDTUNE_LAUNCHER=mpirun submit unbroken train "${two_nodes[@]}" -- "${run[@]}" \
  --max_steps $steps --output_dir unbroken
drain
check "mpirun trains in an allocation" job_shows JobState=COMPLETED

submit broken preemptible "${two_nodes[@]}" -- "${run[@]}" --max_steps $steps --output_dir broken
pause_after_progress broken
# Slurm sends SIGCONT before SIGTERM.
srun --partition=urgent --nodes=2 --exclusive true 2>urgent.log
await_restart 1
# Either Slurm's own SIGTERM or the one that the script passes on may reach a rank first.
check "a preempted job saves" saved_times broken 1
pause_after_progress broken
scancel --batch --signal=USR1 "$job"
eventually "the signal reaches rank 0" grep -q '^ShdPnd:.*200$' "/proc/$paused/status"
kill -CONT "$paused"
await_restart 2
check "the batch script passes the time limit's signal on" saved_times broken 2
pause_after_progress broken
kill -KILL "$paused"
await_restart 3
drain
check "a job whose rank died is tried again" says broken "which failed with status"
check "the requeued job ends" job_shows JobState=COMPLETED
check "its adapter is the unbroken run's" same_adapter broken unbroken
check "each step is logged once" test "$(steps_in broken)" = $steps

submit cancelled train "${two_nodes[@]}" -- "${run[@]}" --max_steps 1000000 --output_dir cancelled
pause_after_progress cancelled
scancel "$job"
drain
check "a cancelled job saves" test -e "$(printf cancelled/checkpoints/step-%06d.h5 "$(steps_in cancelled)")"
check "and is not requeued" job_shows JobState=CANCELLED

printf -- '--learning_rate %s\n' 0.001 0.002 >sweep.txt
submit sweep-%a sweep --array=1-2 -- sweep.txt sweep "${run[@]}" --max_steps 2
submit doctor train "${two_nodes[@]}" -- doctor --device cpu
submit no-gpu single-node --ntasks-per-node=1 -- "${run[@]}" \
  --device auto --output_dir no-gpu
drain
check "a sweep gives each task its line" grep -q 'learning_rate: 0.002' sweep/2/config.yaml
check "and its own adapter" test -e sweep/1/adapter -a -e sweep/2/adapter
check "doctor measures the link between nodes" says doctor "all ranks .* GB/s"
if ! nvidia-smi -L &>/dev/null; then
  check "granted GPUs that do not work are an error" says no-gpu "Slurm granted this job GPUs"
  check "which is not tried again" job_shows "Restarts=0 BatchFlag=1 Reboot=0 ExitCode=2:0"
fi

status=0
srun --mpi=none "${two_nodes[@]}" "$SHARDTUNE" train "${run[@]}" --output_dir lone &>lone.out || status=$?
check "srun with no PMI is refused" test $status = 2 -a ! -e lone
check "with one message" test "$(grep -c 'no PMI' lone.out)" = 1
