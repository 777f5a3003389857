# Pre-trains a mixture of 32 experts on 10 billion tokens. Of its 500 million parameters, a token
# meets 110 million.
#
#   sbatch jobs/pretrain-mixture.sh data.train=web data.valid=valid
task: causal_lm
model:
  config:
    model_type: qwen3_moe
    num_hidden_layers: 12
    hidden_size: 768
    num_attention_heads: 12
    num_key_value_heads: 4
    num_experts: 32
    num_experts_per_tok: 4
    moe_intermediate_size: 512
    norm_topk_prob: true
    output_router_logits: true  # turns the balancing loss on, as in transformers
    router_aux_loss_coef: 0.01
    max_position_embeddings: 2048
    tie_word_embeddings: true
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: data/web  # a file, folder or glob, of text or shards
  valid: data/valid
  pack: true
batch:
  size: 256  # half a million tokens
optimizer: {name: adamw, lr: 6.0e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip: 1.0}
schedule: {name: wsd, warmup_steps: 700, decay_fraction: 0.2}
train: {steps: 19000, eval_every: 500, save_every: 1000}
