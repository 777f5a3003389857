# Teaches BERT (Devlin et al., 2019) to choose a summary's sentences, as in BertSum (Liu, 2019):
#
#   mpirun -n 2 --bind-to none lockstep train inputs/bert-extractive.yaml \
#       'data.train=cnn_dm/train.*.json.gz' 'data.valid=cnn_dm/val.*.json.gz'
#   lockstep predict inputs/bert-extractive.yaml model.from=runs/bert-extractive/model \
#       --input documents.jsonl
#
# The settings are TransformerSum's, for CNN/DailyMail. Its warm-up outlasts a run on a small data
# set: use schedule.warmup_steps=0 schedule.warmup_fraction=0.1 there.
task: extractive
model:
  from: google-bert/bert-base-uncased   # or any BERT, RoBERTa or XLM-R
data:
  train: null                           # TransformerSum's JSON, SciTLDR's JSON lines, or shards
  valid: null                           # ROUGE is reported if it has summaries
  max_length: 512
extractive:
  sentences: 3
batch:
  size: 32                              # documents in a step, over all ranks
optimizer: {name: adamw, lr: 2.0e-5, eps: 1.0e-8, weight_decay: 0.01, clip: 1.0}
schedule: {name: linear, warmup_steps: 4600}
train:
  epochs: 3
  eval_first: true
