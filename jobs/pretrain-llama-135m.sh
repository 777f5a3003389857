#!/bin/bash
# Pre-trains a small Llama on 8 GPUs, and goes back into the queue until it is done. From the top of
# the repository:  sbatch jobs/pretrain-llama-135m.sh [key=value ...]
#SBATCH --job-name=llama-135m
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

exec jobs/slurm-requeue.sh inputs/pretrain-llama-135m.yaml "$@"
