# Fine-tunes all of Qwen3-30B-A3B on conversations, on 16 GPUs of 80 GiB. The mesh is left to `auto`:
#
#   lockstep plan inputs/qwen3-30b-a3b.yaml --gpu h100 --ranks 16
task: chat
model:
  from: Qwen/Qwen3-30B-A3B
  config: {output_router_logits: true}  # keeps the experts balanced
data:
  train: null  # a file, folder or glob of records with `messages`
  valid: null
  max_length: 4096
batch:
  size: 128
optimizer: {name: adamw, lr: 1.0e-5, betas: [0.9, 0.95], weight_decay: 0.1, clip: 1.0}
schedule: {name: cosine, warmup_steps: 20}
train: {epochs: 2, save_interval: 1h}
parallel: {timeout: 10m}
