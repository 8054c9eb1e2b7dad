#!/usr/bin/env bash
# Trains in a queue whose jobs are preempted. It accepts any gap of half an hour or more, continues
# after each preemption, and starts again up to three times if a rank dies. Some sites preempt with
# no warning, so set save_steps to a few minutes' work.
#
#   sbatch --partition=preempt launch/slurm/preemptible.sbatch FILE.yaml --save_steps 50
#
#SBATCH --job-name=shardtune
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=8G
#SBATCH --time=12:00:00
#SBATCH --time-min=00:30:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Load the site's modules, or activate the conda environment, here.

export SHARDTUNE_RETRIES=${SHARDTUNE_RETRIES:-3}

# Slurm runs a copy of this file. If yours has moved, set SHARDTUNE_LAUNCH to the launch/ folder.
original=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o)
exec "${SHARDTUNE_LAUNCH:-$(dirname "${original%%.sbatch*}")/..}/slurm/run.sh" "$@"
