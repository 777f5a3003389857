#include "deck/hints.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/strings.h"

namespace lockstep {
namespace {

// What transformers, PEFT and TRL call a setting. The nearest spelling often means something else.
struct ForeignKey {
  std::string_view names;
  std::string_view ours;  // empty if there is none
  std::string_view note;
};

constexpr auto foreign_keys = std::to_array<ForeignKey>({
    {"model_name_or_path model_name pretrained_model_name_or_path base_model "
     "base_model_name_or_path model_id",
     "model.from"},
    {"model_revision", "model.revision"},
    {"config_overrides config_name", "model.config"},
    {"tokenizer_name tokenizer_name_or_path processing_class", "model.tokenizer"},
    {"additional_special_tokens special_tokens", "model.add_tokens"},
    {"train_file train_dataset dataset dataset_name data_files", "data.train"},
    {"validation_file eval_dataset eval test", "data.valid"},
    {"validation_split_percentage test_size val_set_size", "data.valid_fraction", ", a share of 1"},
    {"max_seq_length max_seq_len block_size model_max_length sequence_len cutoff_len",
     "data.max_length"},
    {"packing", "data.pack"},
    {"dataset_text_field text_column text_column_name", "data.columns"},
    {"r lora_r lora_rank use_peft", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"load_in_4bit bnb_4bit_quant_type", "lora.quantize"},
    {"lora_dropout", "lora.dropout"},
    {"target_modules lora_target_modules", "lora.targets"},
    {"peft peft_config lora_config", "lora"},
    {"per_device_train_batch_size per_gpu_train_batch_size train_batch_size "
     "gradient_accumulation_steps",
     "batch.size", ", which counts all of a step's examples on all ranks"},
    {"micro_batch_size", "batch.micro_tokens", ", which counts tokens"},
    {"optim", "optimizer.name"},
    {"learning_rate", "optimizer.lr"},
    {"adam_beta1 adam_beta2 beta1 beta2", "optimizer.betas"},
    {"adam_epsilon epsilon", "optimizer.eps"},
    {"max_grad_norm gradient_clipping grad_clip", "optimizer.clip"},
    {"lr_scheduler_type lr_scheduler", "schedule.name"},
    {"warmup_ratio", "schedule.warmup_fraction"},
    {"num_warmup_steps", "schedule.warmup_steps"},
    {"min_lr min_lr_rate min_lr_ratio", "schedule.min_ratio", ", a share of optimizer.lr"},
    {"num_decay_steps", "schedule.decay_fraction", ", a share of the run"},
    {"max_steps num_training_steps", "train.steps"},
    {"num_train_epochs num_epochs max_epochs", "train.epochs"},
    {"data_seed", "train.seed"},
    {"eval_steps eval_strategy evaluation_strategy", "train.eval_every", ", in steps"},
    {"eval_on_start", "train.eval_first"},
    {"save_steps save_strategy", "train.save_every", ", in steps"},
    {"save_total_limit", "train.keep"},
    {"load_best_model_at_end", "train.keep_best"},
    {"early_stopping_patience", "train.patience"},
    {"use_cpu no_cuda device_map", "device"},
    {"fp16 bf16 dtype torch_dtype mixed_precision", "precision"},
    {"fsdp deepspeed zero_stage", "memory.zero"},
    {"gradient_checkpointing", "memory.recompute"},
    {"ddp_timeout", "parallel.timeout"},
    {"full_determinism", "parallel.reproducible"},
    {"max_new_tokens", "predict.max_tokens"},
    {"do_sample", "predict.sample"},
    {"output_dir logging_dir", "output"},
    {"logging_steps logging_strategy report_to", "", "every step is recorded in the run folder"},
    {"per_device_eval_batch_size eval_batch_size eval_accumulation_steps", "",
     "no metric depends on the size of a batch"},
    {"resume_from_checkpoint overwrite_output_dir", "", "the same command resumes a run"},
    {"do_train do_eval do_predict", "", "train, eval and predict are commands"},
    {"bias task_type modules_to_save use_rslora use_dora init_lora_weights num_beams min_p "
     "repetition_penalty min_new_tokens label_smoothing_factor max_prompt_length",
     "", "docs/decks.md lists the keys"},
});

// Twice the edits, and a little more for another section.
constexpr size_t farthest_hint = 7;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// A key under the wrong section counts as near, and so does a misspelled section. Empty if none is.
std::string_view nearest_key(std::string_view typed, bool is_section,
                             std::span<const DeckKey> keys) {
  std::pair<size_t, std::string_view> nearest{farthest_hint + 1, ""};
  // Of equals, the first in the table is the more usual.
  const auto consider = [&](size_t distance, std::string_view key) {
    if (distance < nearest.first) nearest = {distance, key};
  };
  for (const DeckKey& key : keys) {
    const size_t moved = section_of(key.name) == section_of(typed) ? 0 : 1;
    const std::string_view leaf = leaf_of(key.name);
    const size_t edits = edit_distance(leaf_of(typed), leaf);
    // Any two short words are a few edits apart.
    if (2 * edits <= leaf.size()) {
      consider(2 * edit_distance(typed, key.name), key.name);
      consider(2 * edits + 3 * moved, key.name);
    }
    if (replaced(key.name, ".", "_") == leaf_of(typed)) consider(1, key.name);
    if (leaf_of(typed).size() > 3 && leaf.starts_with(leaf_of(typed)))
      consider(5 + moved, key.name);
    if (is_section) consider(2 * edit_distance(typed, section_of(key.name)), section_of(key.name));
  }
  return nearest.second;
}

}  // namespace

std::string hint_for_key(std::string_view name, bool is_section, std::span<const DeckKey> keys) {
  const std::string_view typed = name.substr(0, std::min(name.find_first_of(":="), size_t{100}));
  for (const ForeignKey& foreign : foreign_keys) {
    if (std::ranges::count(split_at(foreign.names, " "), leaf_of(typed)) == 0) continue;
    return foreign.ours.empty() ? fmt::format("there is none like it: {}", foreign.note)
                                : fmt::format("here it is '{}'{}", foreign.ours, foreign.note);
  }
  const std::string_view nearest = nearest_key(typed, is_section, keys);
  return nearest.empty() ? "docs/decks.md lists the keys"
                         : fmt::format("the nearest is '{}'", nearest);
}

}  // namespace lockstep
