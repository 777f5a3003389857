#!/bin/bash
# Pre-trains a small mixture of experts on 8 GPUs, and goes back into the queue until it is done.
#   sbatch jobs/pretrain-mixture.sh [key=value ...]
#SBATCH --job-name=mixture
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# The checkout's own program, or else the installed one.
lockstep=${LOCKSTEP:-$(PATH=build/release:build/conda:$PATH command -v lockstep || echo lockstep)}
deck=inputs/pretrain-mixture.yaml
[[ -f $deck ]] || deck=$(dirname "$(realpath "$(command -v "$lockstep")")")/../share/lockstep/$deck

exec "$lockstep" train --slurm --requeue "$deck" "$@"
