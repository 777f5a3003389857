#include "checkpoint/export.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "files/json.h"
#include "hub/model_folder.h"
#include "models/model_config.h"
#include "plan/passes/lora.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

// "model.layers.0.mlp.up_proj" for that module's weight; empty for any other parameter.
std::string module_of(const Manifest::Entry& entry) {
  const bool is_weight = entry.name.ends_with(".weight") && entry.shape.size() == 2;
  return is_weight && !is_adapter(entry.name) ? entry.name.substr(0, entry.name.rfind('.')) : "";
}

const Manifest::Entry* factor_of(const Manifest& manifest, const Manifest::Entry& weight,
                                 std::string_view suffix) {
  return manifest.find(module_of(weight) + std::string(suffix));
}

std::vector<float> read_matrix(Checkpoint& checkpoint, const Manifest::Entry& entry,
                               bool transposed) {
  std::vector<float> values(entry.count());
  checkpoint.read("weights", entry.name, 0, values);
  if (!transposed) return values;
  const int64_t rows = entry.shape.front(), cols = entry.shape.back();
  std::vector<float> turned(values.size());
  for (int64_t i = 0; i < entry.count(); ++i) turned[i % cols * rows + i / cols] = values[i];
  return turned;
}

// As PEFT matches them: by the last word of their names, or in full if other modules share it.
std::set<std::string> target_modules(const Manifest& manifest) {
  const auto last_word = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  std::vector<std::string> adapted;
  std::set<std::string> others;
  for (const Manifest::Entry& entry : manifest.parameters) {
    if (factor_of(manifest, entry, Lora::a_suffix) != nullptr) {
      adapted.push_back(module_of(entry));
    } else {
      others.insert(last_word(module_of(entry)));
    }
  }
  std::set<std::string> targets;
  for (const std::string& module : adapted) {
    targets.insert(others.contains(last_word(module)) ? module : last_word(module));
  }
  return targets;
}

// PEFT's class for the model, or null.
Json task_type(const ModelConfig& config) {
  const std::string name = config.json("architectures");
  const auto has = [&](const char* words) { return name.find(words) != std::string::npos; };
  if (has("ForCausalLM") || has("GPT2LMHeadModel")) return "CAUSAL_LM";
  return has("ForConditionalGeneration") ? Json("SEQ_2_SEQ_LM") : Json();
}

std::string adapter_config(const Checkpoint& checkpoint) {
  const Manifest::Adaptation& lora = checkpoint.manifest().lora.value();
  // PEFT declares alpha an integer.
  const Json alpha =
      lora.alpha == std::round(lora.alpha) ? Json(std::llround(lora.alpha)) : Json(lora.alpha);
  const Json config{{"peft_type", "LORA"},
                    {"task_type", task_type(ModelConfig::load(checkpoint.folder()))},
                    {"base_model_name_or_path", lora.base.empty() ? Json() : Json(lora.base)},
                    {"r", lora.rank},
                    {"lora_alpha", alpha},
                    {"lora_dropout", lora.dropout},
                    {"target_modules", target_modules(checkpoint.manifest())},
                    {"fan_in_fan_out", lora.in_by_out},
                    {"bias", "none"},
                    {"inference_mode", true}};
  return json_text(config, 2) + '\n';
}

// One parameter, with its adapter added in if it has one.
class MergedWeight {
 public:
  MergedWeight(Checkpoint& checkpoint, const Manifest::Entry& entry)
      : checkpoint_(checkpoint), entry_(entry) {
    const Manifest& manifest = checkpoint.manifest();
    const Manifest::Entry* a = factor_of(manifest, entry, Lora::a_suffix);
    const Manifest::Entry* b = factor_of(manifest, entry, Lora::b_suffix);
    if (!manifest.lora || a == nullptr || b == nullptr) return;
    // B A, or its transpose.
    const bool transposed = manifest.lora->in_by_out;
    left_ = read_matrix(checkpoint, transposed ? *a : *b, transposed);
    right_ = read_matrix(checkpoint, transposed ? *b : *a, transposed);
    const double scale = manifest.lora->alpha / static_cast<double>(manifest.lora->rank);
    for (float& value : left_) value *= static_cast<float>(scale);
  }

  void read(int64_t first, std::span<float> to) {
    checkpoint_.read("weights", entry_.name, first, to);
    const int64_t cols = entry_.shape.back();
    const int64_t rank = std::ssize(right_) / cols;
    while (rank > 0 && !to.empty()) {
      const int64_t row = first / cols, col = first % cols;
      const int64_t count = std::min(cols - col, std::ssize(to));
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = left_[row * rank + k];
        for (int64_t j = 0; j < count; ++j) to[j] += factor * right_[k * cols + col + j];
      }
      first += count;
      to = to.subspan(count);
    }
  }

 private:
  Checkpoint& checkpoint_;
  const Manifest::Entry& entry_;
  std::vector<float> left_;   // [rows, rank], with the scale; empty without an adapter
  std::vector<float> right_;  // [rank, columns]
};

struct Exported {
  std::string name;
  const Manifest::Entry* entry;
};

void write_tensors(Checkpoint& checkpoint, const std::vector<Exported>& tensors,
                   const fs::path& file) {
  std::vector<SafetensorsWriter::Declaration> declarations;
  declarations.reserve(tensors.size());
  for (const auto& [name, entry] : tensors) declarations.push_back({name, entry->shape});
  SafetensorsWriter writer(file, declarations);
  std::vector<float> values;
  for (const auto& [name, entry] : tensors) {
    MergedWeight weight(checkpoint, *entry);
    for (int64_t done = 0; done < entry->count(); done += staging_values) {
      values.resize(std::min(staging_values, entry->count() - done));
      weight.read(done, values);
      writer.append(values);
      progress::beat();
    }
  }
  writer.commit();
}

void replace_folder(const fs::path& folder, const std::function<void(const fs::path&)>& write) {
  const fs::path aside = begin_folder(folder);
  try {
    write(aside);
  } catch (const Error&) {
    discard(aside);
    throw;
  }
  commit_folder(folder);
}

}  // namespace

void export_model(Checkpoint& checkpoint, const fs::path& to) {
  const Manifest& manifest = checkpoint.manifest();
  std::vector<Exported> tensors;
  for (const Manifest::Entry& entry : manifest.parameters) {
    if (!is_adapter(entry.name)) tensors.push_back({entry.name, &entry});
  }
  replace_folder(to, [&](const fs::path& aside) {
    for (const auto& [name, checksum] : manifest.checksums) {
      if (!name.starts_with("rank-"))
        copy_file_atomically(checkpoint.folder() / name, aside / name);
    }
    write_tensors(checkpoint, tensors, aside / weights_file);
  });
}

void export_adapter(Checkpoint& checkpoint, const fs::path& to) {
  const Manifest& manifest = checkpoint.manifest();
  if (!manifest.lora) return;
  // What trained in full goes along, and PEFT loads it over the base model's.
  std::vector<Exported> tensors;
  for (const Manifest::Entry& entry : manifest.parameters) {
    if (manifest.lora->frozen.contains(entry.name)) continue;
    tensors.push_back({"base_model.model." + entry.name, &entry});
  }
  replace_folder(to, [&](const fs::path& aside) {
    copy_tokenizer_files(checkpoint.folder(), aside);
    write_file(aside / "adapter_config.json", adapter_config(checkpoint));
    write_tensors(checkpoint, tensors, aside / "adapter_model.safetensors");
  });
}

}  // namespace lockstep
