# Fine-tunes DialoGPT's largest model (Zhang et al., 2020), with the defaults of microsoft/DialoGPT:
#
#   lockstep train inputs/dialogpt-762m.yaml data.train=train.tsv data.valid=valid.tsv
#
# Its weights, gradients and optimizer take 13 GiB, so the ranks share them out. To see how:
#
#   lockstep plan inputs/dialogpt-762m.yaml device=cuda memory.limit=11GiB --ranks 2
task: dialogue
model:
  from: microsoft/DialoGPT-large   # or DIR/large_ft.pkl, beside config.json and the vocabulary
  dropout: 0
data:
  train: null               # context, a tab, reply; " EOS " between the context's turns
  valid: null
  max_length: 128
dialogue: {layout: eos, turn_types: false}
batch:
  size: 8                   # the original's 4 for each GPU, on two
optimizer: {name: adamw, lr: 1.0e-5, eps: 1.0e-8, weight_decay: 0.01, clip: 1.0}
schedule: {name: noam, warmup_steps: 16000}
train: {steps: 1_000_000, seed: 42, eval_every: 10000, save_every: 10000}
precision: fp16
loss_scale: {initial: 65536, window: 1000, min: 1}
