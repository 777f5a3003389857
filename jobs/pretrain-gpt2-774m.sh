#!/bin/bash
# Pre-trains GPT-2 774M on 16 GPUs, and goes back into the queue until it is done. From the top of
# the repository:  sbatch jobs/pretrain-gpt2-774m.sh [key=value ...]
#SBATCH --job-name=gpt2-774m
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

exec jobs/slurm-requeue.sh inputs/pretrain-gpt2-774m.yaml "$@"
