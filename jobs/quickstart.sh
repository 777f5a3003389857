#!/usr/bin/env bash
# Builds Lockstep, trains a small GPT on two ranks on Lockstep's own docs and sources, and prints a
# sample. Arguments are passed on as deck keys: jobs/quickstart.sh train.steps=3000
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# LOCKSTEP_PACKAGES is `conda` for conda-forge's packages, or `mine` for those that are there already.
if [[ -z ${LOCKSTEP_PACKAGES:-} ]] && ! jobs/install-packages.sh build; then
  echo "Going on with conda-forge's packages instead." >&2
  LOCKSTEP_PACKAGES=conda
fi
preset=release
run=(env)
if [[ ${LOCKSTEP_PACKAGES:-} == conda ]]; then preset=conda run=(jobs/in-conda.sh); fi
"${run[@]}" cmake --preset $preset --log-level=WARNING >/dev/null
"${run[@]}" cmake --build --preset $preset --target lockstep

# Each run has a folder of its own, since the text changes whenever the project does.
mkdir -p runs
output=$(mktemp -d runs/quickstart-XXXX)
lockstep=("${run[@]}" "build/$preset/lockstep")
deck=(inputs/quickstart.yaml "output=$output" "$@")
# Two ranks cannot share a GPU, and a model this small has no need of one.
[[ $* == *device=* ]] || deck+=(device=cpu)

"${lockstep[@]}" train "${deck[@]}" --ranks 2
printf '\nA sample from %s:\n\n' "$output/model"
"${lockstep[@]}" predict "${deck[@]}" "model.from=$output/model" --prompt "Every rank " \
  2>"$output/predict.log" || { cat "$output/predict.log" >&2 && exit 3; }
printf '\nIts curves are in %s, and the program is %s\n' "$("${lockstep[@]}" report "$output")" "${lockstep[-1]}"
