#!/usr/bin/env bash
# Trains once for each line of a file of options, each on a GPU of its own, into OUTPUT/1, OUTPUT/2
# and so on. --array says which lines to run; `shardtune report OUTPUT/*` then compares them.
#
#   printf -- '--learning_rate %s\n' 5e-5 1e-4 2e-4 4e-4 > sweep.txt
#   sbatch --array=1-4 launch/slurm/sweep.sbatch sweep.txt OUTPUT FILE.yaml [--key value ...]
#
#SBATCH --job-name=shardtune
#SBATCH --array=1-4
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=8G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Load the site's modules, or activate the conda environment, here.

if (($# < 2)) || ! read -ra variant < <(awk "NR == $SLURM_ARRAY_TASK_ID" "$1"); then
  echo "error: usage: sweep.sbatch SWEEP_FILE OUTPUT ...; the file needs a line for each task" >&2
  exit 2
fi
set -- "${@:3}" "${variant[@]}" --output_dir "$2/$SLURM_ARRAY_TASK_ID"

# Slurm runs a copy of this file. If yours has moved, set SHARDTUNE_LAUNCH to the launch/ folder.
original=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o)
exec "${SHARDTUNE_LAUNCH:-$(dirname "${original%%.sbatch*}")/..}/slurm/run.sh" "$@"
