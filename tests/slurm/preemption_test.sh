#!/usr/bin/env bash
# A real Slurm preempts DPO and GRPO jobs, under srun and under mpirun, that need seconds to save.
# Each must keep its last step, and end with the adapter of a run that nothing broke.
#
#   SHARDTUNE_TEST_SLURM=1 tests/slurm/preemption_test.sh build/shardtune [FOLDER OF ANOTHER MPI]
set -euo pipefail
if [[ -n ${2:-} && ! -x $2/bin/mpirun ]]; then
  echo "skipped: needs scripts/setup openmpi5"
  exit 77
fi
other_mpi=${2:+$(realpath "$2")}
source "$(dirname "$0")/fixture.sh"

start_cluster "$work"
if [[ -n $other_mpi ]]; then
  export PATH=$other_mpi/bin:$PATH LD_LIBRARY_PATH=$other_mpi/lib
  "$SHARDTUNE" doctor --device cpu >version.out
  check "the program loads Open MPI 5" says version "Open MPI v5"
fi

readonly steps=300 fixtures=$root/tests/fixtures
readonly runs=(dpo-srun dpo-mpirun grpo-srun grpo-mpirun)
declare -A job_of rank_0_of

# start OBJECTIVE-LAUNCHER FOLDER. Only a stop or the end saves.
start() {
  local options=(--train_file "$fixtures/preferences/cases/dpo/rows.jsonl")
  [[ $1 == dpo-* ]] || options=(--train_file "$fixtures/grpo/cases/dapo/rows.jsonl"
    --reward_command "$fixtures/grpo/reward.py" --num_generations 3 --max_completion_length 6)
  # Two mpiruns of Open MPI 4 that start at once on one host race to make their session folder.
  mkdir "$2.mpi"
  OMPI_MCA_orte_tmpdir_base=$PWD/$2.mpi SHARDTUNE_LAUNCHER=${1#*-} \
    submit "$2" preemptible "${two_nodes[@]}" --gres=gpu:1 -- "${run[@]}" \
    --objective "${1%-*}" "${options[@]}" --lora_dropout 0 --save_steps $steps --max_steps $steps \
    --output_dir "$2"
}

start dpo-srun dpo
start grpo-srun grpo
for name in "${runs[@]}"; do
  start "$name" "$name"
  pause_after_progress "$name"
  job_of[$name]=$job rank_0_of[$name]=$paused
done
eventually "the unbroken runs end" test -e dpo/adapter -a -e grpo/adapter

# Slurm wakes the ranks as it signals them. They are put back to sleep for as long as a real step
# might take, which is more than any mpirun allows by itself.
srun --partition=urgent --nodes=2 --exclusive true 2>urgent.log &
urgent=$!
all_are_preempted() { [[ -z $(squeue --noheader --partition=batch --states=running) ]]; }
while sleep 0.005; do kill -STOP "${rank_0_of[@]}" 2>/dev/null || true; done &
sandman=$!
eventually "the jobs are preempted" all_are_preempted || true
sleep 4
kill "$sandman"
wait "$sandman" || true
kill -CONT "${rank_0_of[@]}" || true
wait "$urgent"
drain

for name in "${runs[@]}"; do
  job=${job_of[$name]}
  check "$name saves when it is preempted" saved_times "$name" 1
  check "$name goes on from that step" says "$name" \
    "resuming after step $(sed -n 's/.*stopped after step \([0-9]*\),.*/\1/p' "$name.out"),"
  check "$name is requeued once" job_shows "Restarts=1 "
  check "$name ends with the unbroken run's adapter" same_adapter "$name" "${name%-*}"
done
