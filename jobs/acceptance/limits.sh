# shellcheck shell=bash
# Runs a command for a limited time, and leaves none of its processes behind.

grace=2 # the most seconds that killed processes get to let go of the card

# mpirun and its ranks leave their process group, so a mark in the environment tells which are ours.
mark=LOCKSTEP_ACCEPTANCE_JOB=$$-$RANDOM$RANDOM

end_leftovers() {
  local file pid alive killed=" " end=$((SECONDS + grace))
  while :; do
    while read -r file; do
      pid=${file//[!0-9]/}
      kill -KILL "$pid" && killed+="$pid "
    done < <(grep --files-with-matches --null-data --line-regexp -F "$mark" /proc/[0-9]*/environ)
    # A dying process loses its environment before it closes the GPU.
    alive=false
    for pid in $killed; do
      if kill -0 "$pid"; then alive=true; fi
    done
    if ! $alive || ((SECONDS >= end)); then return 0; fi
    sleep 0.05
  done 2>/dev/null
}

# run_limited SECONDS LOG COMMAND...: gives 137 at the limit. On TERM, a run would begin a checkpoint.
run_limited() {
  local status
  env "$mark" timeout --signal KILL "$1" "${@:3}" </dev/null >"$2" 2>&1 &
  wait $! 2>/dev/null # unlike a command in the foreground, this lets a trap run at once
  status=$?
  end_leftovers
  return $status
}
