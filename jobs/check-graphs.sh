#!/usr/bin/env bash
# Trains a tiny model on one GPU with CUDA graphs and without, and fails unless the bits agree.
#
#   jobs/check-graphs.sh PROGRAM PRECISION
set -euo pipefail

folder=$(mktemp --directory)
trap 'rm -r "$folder"' EXIT
seq 1000 >"$folder/text.txt"
cat >"$folder/deck.yaml" <<END
task: causal_lm
model: {config: {n_embd: 64, n_head: 1, n_layer: 1, n_positions: 16}, tokenizer: bytes}
data: {train: $folder/text.txt}
batch: {size: 2}
train: {steps: 6}
loss_scale: {initial: 1024}
END

for graphs in 0 1; do
  LOCKSTEP_CUDA_GRAPHS=$graphs "$1" train "$folder/deck.yaml" --ranks 1 device=cuda "precision=$2" \
    "output=$folder/$graphs"
done
cmp "$folder"/{0,1}/model/model.safetensors
