#!/usr/bin/env bash
# Trains on several nodes, a rank for each GPU. Near its time limit the job saves and requeues
# itself. Options given to sbatch override those below.
#
#   sbatch --nodes=4 launch/slurm/train.sbatch configs/llama-70b.yaml [--key value ...]
#
#SBATCH --job-name=shardtune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Load the site's modules, or activate the conda environment, here.

# Slurm runs a copy of this file. If yours has moved, set SHARDTUNE_LAUNCH to the launch/ folder.
original=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o)
exec "${SHARDTUNE_LAUNCH:-$(dirname "${original%%.sbatch*}")/..}/slurm/run.sh" "$@"
