#!/bin/bash
# Trains on the GPUs of one node:  sbatch jobs/slurm-one-node.sh DECK [key=value ...]
#SBATCH --job-name=lockstep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00

# The checkout's own program, or else the installed one.
lockstep=${LOCKSTEP:-$(PATH=build/release:build/conda:$PATH command -v lockstep || echo lockstep)}

# mpirun starts a rank per task, and works where Slurm has no PMIx. Its own binding would pin a rank
# and all its threads to one core.
exec mpirun -n "$SLURM_NTASKS" --bind-to none "$lockstep" train "$@"
