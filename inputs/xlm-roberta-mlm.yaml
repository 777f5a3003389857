# Goes on training XLM-R base (Conneau et al., 2020) as a masked language model, on your text:
#
#   mpirun -n 2 --bind-to none lockstep train inputs/xlm-roberta-mlm.yaml \
#       data.train=train.txt data.valid=valid.txt
#   lockstep predict inputs/xlm-roberta-mlm.yaml model.from=runs/xlm-roberta-mlm/model \
#       --prompt 'Le <mask> dort.'
#
# The settings are the defaults of transformers' run_language_modeling.py --mlm.
task: masked_lm
model:
  from: FacebookAI/xlm-roberta-base   # or any BERT, RoBERTa or XLM-R
data:
  train: null                         # text, JSON lines or HDF5 shards
  valid: null
  max_length: 512                     # blocks of 510 tokens, between <s> and </s>
masked_lm:
  rate: 0.15
  line_by_line: false                 # true: each line is an example
batch:
  size: 8                             # the original's for one GPU; here it is over all ranks
optimizer: {name: adamw, lr: 5.0e-5, eps: 1.0e-8, weight_decay: 0, clip: 1.0}
schedule: {name: linear, warmup_steps: 0}
train:
  epochs: 3
  seed: 42
  eval_first: true
