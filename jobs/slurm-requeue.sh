#!/bin/bash
# Trains for longer than the queue allows:  sbatch jobs/slurm-requeue.sh DECK [key=value ...]
# Five minutes before the time limit, Slurm sends the ranks USR1. They save and exit with 75, the
# job goes back into the queue, and the same command then resumes. Allow more time for large models.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# The checkout's own program, or else the installed one.
lockstep=${LOCKSTEP:-$(PATH=build/release:build/conda:$PATH command -v lockstep || echo lockstep)}

srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "$lockstep" train "$@"
status=$?

# Only an orderly stop is requeued: a failure would most likely just happen again.
if [ "$status" -eq 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
