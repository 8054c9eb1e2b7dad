#!/usr/bin/env bash
# Submits the shipped templates to a real Slurm of two nodes, which it starts and stops itself.
#
#   SHARDTUNE_TEST_SLURM=1 tests/slurm/slurm_test.sh build/shardtune
set -euo pipefail

source "$(dirname "$0")/fixture.sh"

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

cat >show-step <<'EOF'
#!/bin/sh
echo "plugin $SLURM_MPI_TYPE,"
scontrol show step "$SLURM_JOB_ID.$SLURM_STEP_ID"
EOF
chmod +x show-step
SHARDTUNE=./show-step SLURM_MPI_TYPE=pmi2 submit step single-node --gpus-per-task=1 --
SHARDTUNE_LAUNCHER=mpirun submit shielded train "${two_nodes[@]}" -- doctor --device cpu
drain
check "SLURM_MPI_TYPE chooses srun's plugin" says step "plugin pmi2,"
check "--gpus-per-task hides no GPU" says step "TresBind=.*gpu:none"
check "doctor finds nothing wrong with a template's launch" \
  test -z "$(grep -h warning: doctor.out shielded.out | grep -v sharding:)"

script --quiet --return --command \
  "srun --mpi=none --ntasks=2 --pty sh -c '[ ! -t 0 ] || $SHARDTUNE doctor --device cpu; :'" \
  /dev/null </dev/null >shell.out
check "what is typed into a step's shell runs alone" says shell "products .* TFLOP/s"

status=0
srun --mpi=none "${two_nodes[@]}" "$SHARDTUNE" train "${run[@]}" --output_dir lone &>lone.out || status=$?
check "srun with no PMI is refused" test $status = 2 -a ! -e lone
check "with one message" test "$(grep -c 'no PMI' lone.out)" = 1
