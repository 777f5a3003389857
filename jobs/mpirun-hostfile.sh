#!/bin/bash
# Trains on several machines:  jobs/mpirun-hostfile.sh HOSTFILE DECK [key=value ...]
# HOSTFILE has a line per machine, with a slot per GPU:  node17 slots=4
# Run it on one of those machines. Each needs ssh without a password, and the program, the deck's
# files and the output folder at the same paths. To save and stop, send this process USR1.
set -eu
hostfile=${1:?usage: $0 HOSTFILE DECK [key=value ...]}
shift

# The checkout's own program, or else the installed one.
lockstep=${LOCKSTEP:-$(PATH=build/release:build/conda:$PATH command -v lockstep || echo lockstep)}

# ssh carries no environment, so NCCL's settings are passed on by name.
passed=()
for name in "${!NCCL_@}"; do
  passed+=(-x "$name")
done

exec mpirun --hostfile "$hostfile" --bind-to none "${passed[@]}" \
  "$(realpath "$lockstep")" train "$@"
