#!/usr/bin/env bash
# Trains on one node, a rank for each GPU. Near its time limit the job saves and requeues itself.
# Options given to sbatch override those below.
#
#   sbatch launch/slurm/single-node.sbatch configs/mistral-7b.yaml [--key value ...]
#
#SBATCH --job-name=shardtune
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=8G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Load the site's modules, or activate the conda environment, here.

# Slurm runs a copy of this file. If yours has moved, set SHARDTUNE_LAUNCH to the launch/ folder.
original=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o)
exec "${SHARDTUNE_LAUNCH:-$(dirname "${original%%.sbatch*}")/..}/slurm/run.sh" "$@"
