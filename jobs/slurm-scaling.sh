#!/bin/bash
# Measures strong and weak scaling, from one rank up to all that the job has. From the checkout:
#   sbatch --nodes=N jobs/slurm-scaling.sh [options of bench/scaling.py] [key=value ...]
#SBATCH --job-name=lockstep-scaling
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00

counts=$SLURM_NTASKS
for ((ranks = 1; ranks < SLURM_NTASKS; ranks *= 2)); do counts+=,$ranks; done

exec python3 bench/scaling.py --program "${LOCKSTEP:-build/release/lockstep}" \
  --ranks "$counts" --ranks-per-node "$SLURM_NTASKS_PER_NODE" --batch 32 --length 1024 --steps 20 \
  --launcher "srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task=$SLURM_CPUS_PER_TASK \
    --nodes={nodes} --ntasks={ranks}" "$@"
