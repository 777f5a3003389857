#include "checkpoint/export.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "checkpoint/adapter_config.h"
#include "checkpoint/carried.h"
#include "checkpoint/low_rank.h"
#include "files/json.h"
#include "hub/model_folder.h"
#include "models/generation_config.h"
#include "models/model.h"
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

std::vector<float> read_whole(Checkpoint& checkpoint, const Manifest::Entry& entry) {
  std::vector<float> values(entry.count());
  checkpoint.read("weights", entry.name, 0, values);
  return values;
}

// Parameters, by the names that they get in a file.
using NamedEntries = std::vector<std::pair<std::string, const Manifest::Entry*>>;

WordTables word_tables_of(const Checkpoint& checkpoint) {
  ModelConfig config = ModelConfig::load(checkpoint.folder());
  const auto lacks = [&](const std::string& name) {
    return checkpoint.manifest().find(name) == nullptr;
  };
  ConfigReader reader(config, {}, head_of_class(config),
                      {.keeps_first_edition = true, .lacks = lacks});
  return make_model(reader)->word_tables();
}

// transformers loads a multimodal Qwen3.5 whole, or as a language model whose names lack a level.
// This is the end of a name that both have.
std::string shared_name(const ModelConfig& config, const std::string& name) {
  const bool has_two =
      config.value("model_type") == "qwen3_5_text" && name.starts_with(language_model_prefix);
  return has_two ? name.substr(language_model_prefix.size()) : name;
}

// What trained in full goes into PEFT's modules_to_save. PEFT copies each of those modules, which
// ends its ties, so all that share a parameter come along, each with all of its own.
NamedEntries modules_in_full(const Checkpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  const WordTables tables = word_tables_of(checkpoint);
  const auto trains = [&](const std::string& name) {
    return manifest.find(name) != nullptr && !manifest.lora.value().frozen.contains(name);
  };
  const std::string embedding = tables.embedding + ".weight";
  const bool saves_head =
      trains(tables.tied ? embedding : tables.head + ".weight") || trains(tables.bias);
  NamedEntries entries;
  for (const Manifest::Entry& entry : manifest.parameters) {
    if (entry.name == embedding) {
      if (!trains(embedding) && !(tables.tied && saves_head)) continue;
      for (const std::string& module : tables.sharers())
        entries.emplace_back(module + ".weight", &entry);
    } else if (tables.has(entry.name)) {
      if (saves_head)
        entries.emplace_back(tables.head + entry.name.substr(entry.name.rfind('.')), &entry);
    } else if (trains(entry.name) && !is_adapter(entry.name)) {
      entries.emplace_back(entry.name, &entry);
    }
  }
  return entries;
}

// As PEFT matches them: by the last word of their names, or in full if other modules may share it.
std::set<std::string> target_modules(const Manifest& manifest, const ModelConfig& config) {
  const bool has_other_parts = manifest.checksums.contains(carried_file);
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
    targets.insert(has_other_parts || others.contains(last_word(module))
                       ? shared_name(config, module)
                       : last_word(module));
  }
  return targets;
}

// PEFT's class for the model, or null.
Json task_type(const ModelConfig& config) {
  const std::string name = config.json("architectures");
  const auto has = [&](const char* words) { return name.find(words) != std::string::npos; };
  if (has("ForCausalLM") || has("GPT2LMHeadModel")) return "CAUSAL_LM";
  if (has("ForSequenceClassification")) return "SEQ_CLS";
  if (config.is_multimodal()) return "CAUSAL_LM";
  if (has("ForTokenClassification") && config.value("id2label").size() > 1) return "TOKEN_CLS";
  return has("ForConditionalGeneration") ? Json("SEQ_2_SEQ_LM") : Json();
}

std::string adapter_config(const Checkpoint& checkpoint, const NamedEntries& in_full) {
  const Manifest::Adaptation& lora = checkpoint.manifest().lora.value();
  const ModelConfig model = ModelConfig::load(checkpoint.folder());
  // PEFT declares alpha an integer.
  const Json alpha =
      lora.alpha == std::round(lora.alpha) ? Json(std::llround(lora.alpha)) : Json(lora.alpha);
  std::set<std::string> saved;
  for (const auto& [name, entry] : in_full)
    saved.insert(shared_name(model, name.substr(0, name.rfind('.'))));
  Json config{{"peft_type", "LORA"},
              {"task_type", task_type(model)},
              {"base_model_name_or_path", lora.base.empty() ? Json() : Json(lora.base)},
              {"r", lora.rank},
              {"lora_alpha", alpha},
              {"lora_dropout", lora.dropout},
              {"target_modules", target_modules(checkpoint.manifest(), model)},
              {"modules_to_save", saved.empty() ? Json() : Json(saved)},
              {"fan_in_fan_out", lora.in_by_out},
              {"bias", "none"},
              {"inference_mode", true}};
  if (config["task_type"].is_null()) {
    config["auto_mapping"] = {{"base_model_class", model.value("architectures").at(0)},
                              {"parent_library", "transformers"}};
  }
  return json_text(config, 2) + '\n';
}

void append_merged(Checkpoint& checkpoint, const Manifest::Entry& entry,
                   SafetensorsWriter& writer) {
  const Elements weights = merged_weights(checkpoint, entry);
  std::vector<float> values;
  for (int64_t done = 0; done < entry.count(); done += staging_values) {
    values.resize(std::min(staging_values, entry.count() - done));
    weights(done, values);
    writer.append(values);
    progress::beat();
  }
}

// LoRA's factors, or all the others.
NamedEntries parameters_of(const Manifest& manifest, bool factors) {
  NamedEntries entries;
  for (const Manifest::Entry& entry : manifest.parameters) {
    if (is_adapter(entry.name) == factors) entries.emplace_back(entry.name, &entry);
  }
  return entries;
}

void write_tensors(Checkpoint& checkpoint, const fs::path& file, const std::string& prefix,
                   const NamedEntries& entries, DType dtype = DType::f32,
                   const std::optional<CarriedTensors>& carried = {},
                   const std::map<std::string, std::string>& notes = {}) {
  std::vector<SafetensorsWriter::Declaration> tensors;
  tensors.reserve(entries.size());
  for (const auto& [name, entry] : entries) tensors.push_back({prefix + name, entry->shape});
  // Ours go where the types' widths keep falling.
  std::span<const SafetensorsWriter::Declaration> wider, others;
  if (carried) {
    const auto& all = carried->declarations();
    const auto turn = std::ranges::find_if(
        all, [&](auto& one) { return element_bytes(one.dtype) <= size_of(dtype); });
    wider = {all.begin(), turn};
    others = {turn, all.end()};
  }
  tensors.insert(tensors.begin(), wider.begin(), wider.end());
  tensors.insert(tensors.end(), others.begin(), others.end());
  SafetensorsWriter writer(file, tensors, dtype, notes);
  for (const auto& tensor : wider) carried.value().append(tensor, writer);
  for (const auto& [name, entry] : entries) append_merged(checkpoint, *entry, writer);
  for (const auto& tensor : others) carried.value().append(tensor, writer);
  writer.commit();
}

void write_adapter(Checkpoint& checkpoint, const fs::path& to) {
  copy_tokenizer_files(checkpoint.folder(), to);
  copy_file_atomically(checkpoint.folder() / "config.json", to / merged_config_file);
  if (const fs::path file = checkpoint.folder() / generation_config_file; is_file(file)) {
    copy_file_atomically(file, to / generation_config_file);
  }
  NamedEntries entries = modules_in_full(checkpoint);
  write_file(to / adapter_config_file, adapter_config(checkpoint, entries));
  std::ranges::copy(parameters_of(checkpoint.manifest(), true), std::back_inserter(entries));
  // PEFT does not rename tensors to suit the class, but passes over those that it has no use for.
  const ModelConfig config = ModelConfig::load(checkpoint.folder());
  for (const auto& [name, entry] : NamedEntries(entries)) {
    const std::string end = shared_name(config, name);
    if (end != name) entries.emplace_back("model." + end, entry);
  }
  std::map<std::string, std::string> notes;
  const std::set<std::string>& rounded = checkpoint.manifest().lora.value().quantized;
  if (!rounded.empty()) notes[rounded_note] = fmt::to_string(fmt::join(rounded, " "));
  write_tensors(checkpoint, to / "adapter_model.safetensors", "base_model.model.", entries,
                DType::f32, {}, notes);
}

void write_model(Checkpoint& checkpoint, const fs::path& to, DType dtype) {
  copy_description(checkpoint, to, false);
  std::optional<CarriedTensors> carried;
  if (checkpoint.manifest().checksums.contains(carried_file))
    carried.emplace(checkpoint.folder() / carried_file);
  write_tensors(checkpoint, to / weights_file, "", parameters_of(checkpoint.manifest(), false),
                dtype, carried);
  if (dtype == DType::f32) return;
  ModelConfig config = ModelConfig::load(to);
  config.set_text("dtype", dtype == DType::f16 ? "float16" : "bfloat16");
  config.save(to);
}

// Where the two folders go. Either may be empty.
struct ExportPaths {
  fs::path model;
  fs::path adapter;

  ExportPaths(const Checkpoint& checkpoint, const Deck::Export& options, fs::path to,
              const fs::path& beside)
      : model(std::move(to)), adapter(checkpoint.manifest().lora ? beside : "") {
    if (options.merge) return;
    if (adapter.empty()) adapter = model;
    model.clear();
  }
};

}  // namespace

bool export_model(Checkpoint& checkpoint, const Deck::Export& options, const fs::path& to,
                  const fs::path& adapter, const std::function<void()>& before_commit) {
  const ExportPaths paths(checkpoint, options, to, adapter);
  const auto adapter_into = [&](const fs::path& folder) {
    write_adapter(checkpoint, folder);
    if (before_commit) before_commit();
  };
  const auto model_into = [&](const fs::path& folder) {
    write_model(checkpoint, folder, float_type_named(options.dtype).value());
    if (before_commit) before_commit();
    if (!checkpoint.manifest().lora || !adapter.empty()) return;
    make_folder(folder / "adapter");
    write_adapter(checkpoint, folder / "adapter");
    write_training_file(checkpoint, folder / "adapter", "fp32");
  };
  std::vector<ExportFolder> folders;
  // The model comes last, since scripts take it for the sign that a run has ended.
  if (!paths.adapter.empty()) folders.push_back({paths.adapter, "fp32", adapter_into});
  if (!paths.model.empty()) folders.push_back({paths.model, options.dtype, model_into});
  return replace_exports(checkpoint, folders);
}

bool is_exported(const Checkpoint& checkpoint, const Deck::Export& options, const fs::path& to,
                 const fs::path& adapter) {
  const ExportPaths paths(checkpoint, options, to, adapter);
  return (paths.model.empty() || is_export_of(checkpoint, paths.model, options.dtype)) &&
         (paths.adapter.empty() || is_export_of(checkpoint, paths.adapter));
}

void copy_description(const Checkpoint& checkpoint, const fs::path& to, bool with_carried) {
  for (const auto& [name, checksum] : checkpoint.manifest().checksums) {
    if (name.starts_with("rank-") || (name == carried_file && !with_carried)) continue;
    make_folder((to / name).parent_path());
    copy_file_atomically(checkpoint.folder() / name, to / name);
  }
}

Elements merged_weights(Checkpoint& checkpoint, const Manifest::Entry& entry) {
  const std::optional<Manifest::Adaptation>& lora = checkpoint.manifest().lora;
  const Manifest::Entry* a = factor_of(checkpoint.manifest(), entry, Lora::a_suffix);
  const Manifest::Entry* b = factor_of(checkpoint.manifest(), entry, Lora::b_suffix);
  std::optional<LowRank> product;
  if (lora && a != nullptr && b != nullptr) {
    product.emplace(read_whole(checkpoint, *a), read_whole(checkpoint, *b), lora->rank,
                    lora->alpha / static_cast<double>(lora->rank), lora->in_by_out);
  }
  return [&checkpoint, &entry, product = std::move(product)](int64_t first, std::span<float> to) {
    checkpoint.read("weights", entry.name, first, to);
    if (product) product->add(first, to);
  };
}

}  // namespace lockstep
