# Fusion-in-Decoder (Izacard and Grave, 2021): T5 answers a question from retrieved passages.
#
#   mpirun -n 2 --bind-to none lockstep train inputs/fid-t5.yaml \
#       data.train=train.json data.valid=dev.json
#
# A file is a JSON array or JSON lines of
#   {"question": "...", "answers": ["..."], "ctxs": [{"title": "...", "text": "..."}]}
#
# These are the settings of the original's reader for Natural Questions. On a CPU, start with
#   model.from=google/flan-t5-small fusion_qa.passages=4 batch.size=8 train.steps=50 \
#   schedule.warmup_steps=5
task: fusion_qa
model:
  from: google-t5/t5-base       # or any T5 or Flan-T5
data:
  train: null
  valid: null
  max_length: 250               # tokens in a passage, with the question and the title
fusion_qa:
  passages: 100                 # the best by score, or else the first
  answer_length: 50
batch:
  size: 64                      # questions in a step; the original has one on each of 64 GPUs
optimizer: {name: adamw, lr: 5.0e-5, eps: 1.0e-8, weight_decay: 0.01, clip: 1.0}
schedule: {name: linear, warmup_steps: 1000}
train:
  steps: 15000
  eval_every: 500
  save_every: 5000
