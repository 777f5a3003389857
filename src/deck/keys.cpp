// The table of keys. A test keeps the reference in docs/decks.md equal to it.
#include "deck/keys.h"

#include <algorithm>

namespace lockstep {

std::vector<DeckKey> deck_keys(Deck& deck) {
  using namespace rules;
  std::string tasks;
  for (const TaskSection& task : deck.tasks) (tasks += tasks.empty() ? "" : ", ") += task.name;
  std::vector<DeckKey> keys{
      {"task", &deck.task, implemented(tasks), "", "What the model learns"},
      {"edition", &deck.edition, between(1, 2), "auto",
       "The rules for making rows; `auto` is those that the run began with, or else the newest"},

      {"model.from", &deck.model.from, any, "null",
       "A Hugging Face folder, a hub name, or a file of weights"},
      {"model.revision", &deck.model.revision, verbatim, "main",
       "For a hub name in `from`: a branch, a tag or a commit"},
      {"model.config", &deck.model.config, Rule{.form = Rule::Form::json}, "{}",
       "Keys of config.json; without `from`, they describe a new model with random weights"},
      {"model.tokenizer", &deck.model.tokenizer, any, "null",
       "A folder, a hub name or `bytes`; by default the model's own. Shards need none"},
      {"model.add_tokens", &deck.model.add_tokens, verbatim, "null",
       "Words or special tokens to add to the tokenizer; the embedding grows to hold them"},
      {"model.dropout", &deck.model.dropout, share_below_one, "null",
       "Overrides every dropout rate"},
      {"model.freeze", &deck.model.freeze, verbatim, "null",
       "Patterns of the names of parameters that do not train, such as `embeddings`"},

      {"data.train", &deck.data.train, any, "null", "Files, folders or globs: raw files or shards"},
      {"data.valid", &deck.data.valid, any, "null", "The same, for evaluation"},
      {"data.valid_fraction", &deck.data.valid_fraction,
       Rule{.low = 1e-9, .high = 1, .below_high = true}, "null",
       "In place of `valid`: hold out this share of `train`, chosen by the seed"},
      {"data.max_length", &deck.data.max_length, between(2, billion), "null",
       "Tokens in a row, or in a passage; by default the model's limit"},
      {"data.pack", &deck.data.pack, any, "false",
       "In pre-training: fill each row with whole documents, none of which attends to another"},
      {"data.synthetic", &deck.data.synthetic, any, "false",
       "Random rows of `max_length` in place of files, for measuring speed"},
      {"data.shuffle", &deck.data.shuffle, any, "true",
       "A new order in each epoch, or else file order"},
      {"data.format", &deck.data.format, any, "auto",
       "One of the task's formats; `auto` goes by each file's content"},
      {"data.columns", &deck.data.columns, verbatim, "{}",
       "For each of the task's fields, the file's name for it, as in `{text: body}`"},
      {"data.skip_bad", &deck.data.skip_bad, any, "false",
       "Skip and count malformed records, instead of stopping"},
      {"data.max_dropped", &deck.data.max_dropped, share, "0.01",
       "A larger share of dropped examples, or of text without a token, is an error"},
      {"data.weights", &deck.data.weights, positive, "null",
       "For each entry of `data.train`, its share of the examples that are drawn"},

      {"lora.rank", &deck.lora.rank, between(1, 4096), "null",
       "Freeze the model, and train adapters of this rank"},
      {"lora.alpha", &deck.lora.alpha, positive, "16", "Adapters are scaled by `alpha / rank`"},
      {"lora.dropout", &deck.lora.dropout, share_below_one, "0", "On the adapters' inputs"},
      {"lora.targets", &deck.lora.targets, verbatim, "null",
       "The ends of the names of the layers to adapt; by default PEFT's choice for the family"},
      {"lora.quantize", &deck.lora.quantize, implemented("none, nf4"), "none",
       "Keep the blocks' frozen matrices in 4 bits, as QLoRA does"},

      {"batch.size", &deck.batch.size, between(1, billion), "32",
       "Examples in a step, over all ranks; an epoch's last step may be short"},
      {"batch.micro_tokens", &deck.batch.micro_tokens, between(1, billion), "auto",
       "Tokens that a rank runs at once; accumulation follows from it"},

      {"optimizer.name", &deck.optimizer.name, implemented("adamw, muon"), "adamw",
       "The update rule"},
      {"optimizer.lr", &deck.optimizer.lr, at_least(0), "5e-5", "The peak learning rate"},
      {"optimizer.betas", &deck.optimizer.betas, share_below_one, "[0.9, 0.999]",
       "Decay rates of the two moments"},
      {"optimizer.eps", &deck.optimizer.eps, at_least(1e-30), "1e-8", "Added to the denominator"},
      {"optimizer.weight_decay", &deck.optimizer.weight_decay, at_least(0), "0.01",
       "Decoupled; biases and norm weights do not decay"},
      {"optimizer.clip", &deck.optimizer.clip, at_least(0), "1",
       "The largest gradient norm; `null` or 0 turns clipping off"},
      {"optimizer.momentum", &deck.optimizer.momentum, share_below_one, "0.95", "For `muon`"},
      {"optimizer.state", &deck.optimizer.state, one_of("fp32, bf16"), "fp32",
       "Of AdamW's moments; `bf16` halves them, and rounds at random"},

      {"schedule.name", &deck.schedule.name, one_of("constant, linear, cosine, noam, noamwd, wsd"),
       "linear", "How the learning rate moves after warm-up"},
      {"schedule.warmup_steps", &deck.schedule.warmup_steps, between(0, billion), "0",
       "Steps of linear warm-up"},
      {"schedule.warmup_fraction", &deck.schedule.warmup_fraction, share, "0",
       "The same as a share of the run, if that is longer"},
      {"schedule.min_ratio", &deck.schedule.min_ratio, share, "0",
       "The floor of the decay, as a share of `lr`"},
      {"schedule.decay_fraction", &deck.schedule.decay_fraction, share_above_zero, "0.2",
       "For `wsd`: the share of the run, at its end, that decays"},

      {"train.steps", &deck.train.steps, between(1, billion), "null",
       "The run's length, in place of `epochs`"},
      {"train.epochs", &deck.train.epochs, between(1, 1e6), "1", "Passes over the data"},
      {"train.seed", &deck.train.seed, at_least(0), "0",
       "Decides new weights, the data's order, dropout and sampling"},
      {"train.branch_from", &deck.train.branch_from, any, "null",
       "Another run's checkpoint: start from its weights, optimizer state, step and place in the "
       "data"},
      {"train.eval_every", &deck.train.eval_every, at_least(0), "500",
       "Steps between evaluations; with 0, only the last step evaluates"},
      {"train.eval_first", &deck.train.eval_first, any, "false",
       "Also evaluate before the first step, as step 0"},
      {"train.save_every", &deck.train.save_every, at_least(0), "500",
       "Steps between checkpoints; with 0, only the last step saves"},
      {"train.save_interval", &deck.train.save_interval, duration, "null",
       "Also save once this long has passed since the last checkpoint"},
      {"train.check_every", &deck.train.check_every, at_least(0), "500",
       "Steps between comparisons of the replicas' weights; 0 turns them off"},
      {"train.audit_every", &deck.train.audit_every, at_least(0), "1000",
       "Steps between audits, in which all ranks compute one micro-batch and compare; 0 turns them "
       "off"},
      {"train.keep", &deck.train.keep, at_least(1), "3", "The newest checkpoints that are kept"},
      {"train.keep_every", &deck.train.keep_every, at_least(1), "null",
       "Save at the multiples of this step too, and never remove those checkpoints"},
      {"train.keep_best", &deck.train.keep_best, any, "false",
       "Also keep the model with the best validation score"},
      {"train.best_metric", &deck.train.best_metric, any, "loss",
       "The score for `keep_best` and `patience`: `loss`, or one of the task's metrics"},
      {"train.patience", &deck.train.patience, at_least(1), "null",
       "Stop after this many evaluations without improvement"},
      {"train.time_limit", &deck.train.time_limit, duration, "null",
       "After this long, save and exit with code 75"},
      {"train.log_interval", &deck.train.log_interval,
       Rule{.form = Rule::Form::duration, .low = 0, .high = billion}, "5s",
       "Between progress lines in a file; with 0, each step has one"},
      {"train.profile", &deck.train.profile, any, "false",
       "Time each op of some steps, and write `profile.txt`, `profile.json` and `trace.json`"},
      {"train.profile_steps", &deck.train.profile_steps, at_least(1), "10",
       "The steps that `profile` times, after two to warm up"},

      {"device", &deck.device, one_of("auto, cpu, cuda"), "auto", "Where the model runs"},
      {"precision", &deck.precision, one_of("auto, fp32, bf16, fp16"), "auto",
       "Of activations and working weights; master weights are always fp32"},

      {"loss_scale.initial", &deck.loss_scale.initial, between(1e-30, 1e38), "65536",
       "For fp16: the first step's scale"},
      {"loss_scale.window", &deck.loss_scale.window, at_least(1), "1000",
       "Steps without overflow before the scale doubles"},
      {"loss_scale.min", &deck.loss_scale.min, between(1e-30, 1e38), "1", "The smallest scale"},
      {"loss_scale.dynamic", &deck.loss_scale.dynamic, any, "true",
       "Whether the scale follows overflows, or stays at `initial`"},

      {"memory.zero", &deck.memory.zero, between(0, 3), "auto",
       "What ranks shard: 1 optimizer state, 2 gradients too, 3 weights too"},
      {"memory.recompute", &deck.memory.recompute, one_of("auto, none, block"), "auto",
       "Whether backward recomputes each block's activations"},
      {"memory.offload", &deck.memory.offload,
       one_of("auto, true, false, optimizer, gradients, weights"), "auto",
       "What waits in the host's memory; `auto` is what does not fit on the GPU"},
      {"memory.limit", &deck.memory.limit, bytes, "null", "The memory that a rank may plan for"},
      {"memory.reuse", &deck.memory.reuse, any, "true",
       "`false` gives every buffer memory of its own, for debugging"},

      {"parallel.timeout", &deck.parallel.timeout, duration, "120",
       "How long a rank may make no progress before the job is ended"},
      {"parallel.threads", &deck.parallel.threads, between(1, 4096), "auto",
       "CPU threads of a rank"},
      {"parallel.tensor", &deck.parallel.tensor, between(1, 4096), "auto",
       "Ranks that divide each layer's weights"},
      {"parallel.context", &deck.parallel.context, between(1, 4096), "auto",
       "Ranks that divide each micro-batch's tokens"},
      {"parallel.pipeline", &deck.parallel.pipeline, between(1, 4096), "auto",
       "Stages that divide the blocks. The data axis takes the remaining ranks"},
      {"parallel.experts", &deck.parallel.experts, between(1, 4096), "auto",
       "Ranks of the data axis that divide each layer's experts"},
      {"parallel.reproducible", &deck.parallel.reproducible, any, "false",
       "The same bits on any number of ranks"},
      {"parallel.reduce_in", &deck.parallel.reduce_in, one_of("fp32, bf16"), "fp32",
       "Of gradients on their way between ranks; `bf16` halves their bytes"},
      {"parallel.restarts", &deck.parallel.restarts, at_least(0), "0",
       "Launches after a lost rank, when `lockstep` starts the ranks itself"},

      {"predict.max_tokens", &deck.predict.max_tokens, between(1, billion), "64",
       "The most tokens to generate"},
      {"predict.sample", &deck.predict.sample, one_of("auto, true, false"), "auto",
       "Draw each token, or else take the likeliest; `auto` draws if one of the next three is set"},
      {"predict.temperature", &deck.predict.temperature, positive, "1",
       "Divides the logits before a draw"},
      {"predict.top_k", &deck.predict.top_k, at_least(0), "0",
       "Draw among this many likeliest tokens; 0 is all"},
      {"predict.top_p", &deck.predict.top_p, share_above_zero, "1",
       "Draw among the fewest tokens that hold this much probability"},
      {"predict.beams", &deck.predict.beams, between(1, 256), "auto",
       "For an encoder with a decoder: the beams of a search; `auto` is the model's `num_beams`"},
      {"predict.length_penalty", &deck.predict.length_penalty, between(-10, 10), "auto",
       "A finished beam's score is divided by this power of its length; `auto` is the model's"},
      {"predict.generation_config", &deck.predict.generation_config, any, "true",
       "Follow the model's own end tokens, penalties and banned tokens"},

      {"export.dtype", &deck.exports.dtype, one_of("fp32, bf16, fp16"), "fp32",
       "Of the exported model's weights"},
      {"export.merge", &deck.exports.merge, any, "true",
       "With LoRA, `false` writes only the adapter"},

      {"output", &deck.output, any, "null",
       "The run folder; by default `runs/` and the deck's name"},
  };
  // The tasks' sections follow `data`.
  auto at = std::ranges::find(keys, "lora.rank", &DeckKey::name);
  for (TaskSection& task : deck.tasks) {
    if (task.keys == nullptr) continue;
    const std::vector<DeckKey> own = task.keys(task.options);
    at = keys.insert(at, own.begin(), own.end()) + std::ssize(own);
  }
  return keys;
}

bool defines_run(const Deck& deck, std::string_view key) {
  const std::string_view section = section_of(key);
  if (key == "data.max_dropped") return false;
  return section == "task" || section == "edition" || section == "model" || section == "data" ||
         section == "optimizer" || section == "lora" || deck.find_task(section) != nullptr ||
         key == "batch.size" || key == "train.seed";
}

}  // namespace lockstep
