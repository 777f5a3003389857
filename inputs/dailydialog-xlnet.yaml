# XLNet (Yang et al., 2019) learns to reply on DailyDialog (Li et al., 2017), with the settings of
# bme-chatbots/dialogue-generation:
#
#   lockstep train inputs/dailydialog-xlnet.yaml data.train=train.json data.valid=valid.json
#   lockstep predict inputs/dailydialog-xlnet.yaml model.from=runs/dailydialog-xlnet/model
task: dialogue
model:
  from: xlnet/xlnet-base-cased
data:
  train: null               # dialogue JSON lines, __eou__ text, or a turn on each line
  valid: null
  max_length: 153           # three turns, and three tokens around them
dialogue: {layout: roles, history: 2, turn_length: 50}
batch:
  size: 128                 # the original's 64 on one GPU, accumulated twice
optimizer: {name: adamw, lr: 1.0e-5, eps: 1.0e-6, weight_decay: 0.01, clip: null}
# The original counts micro-batches. For its curve exactly, take lr 7.07e-6 and 8000 steps.
schedule: {name: noam, warmup_steps: 16000}
train:
  epochs: 25
  eval_every: 1000          # about an epoch of DailyDialog
  save_every: 1000
  patience: 5
  keep_best: true
predict: {top_k: 100, max_tokens: 50}   # or top_k=0 top_p=0.9
