#pragma once

#include "checkpoint/adapter.h"
#include "checkpoint/carried.h"
#include "data/corpus.h"
#include "runtime/model_files.h"
#include "tasks/task.h"

namespace lockstep {

// The model that a deck asks for, short of its weights, and its task. The deck must outlive it.
struct ModelSource {
  // Where a head's classes come from.
  enum class Labels { of_data, of_model };

  // Both fetch what is not here yet, up to `parts`. The second is collective, and rank 0 fetches.
  static ModelSource find(const Deck& deck, ModelParts parts);

  static ModelSource find(World& world, const Deck& deck, ModelParts parts,
                          Labels labels = Labels::of_data);

  // For data.train or data.valid. A command that holds the run's folder gives `wants_stop`.
  CorpusRequest corpus(const Deck& deck, const std::string& split, int threads,
                       WantsStop wants_stop = {}) const;
  uint64_t digest_of_data_settings(const Deck& deck) const;
  // What a Hugging Face folder holds besides the weights.
  void save_description(const fs::path& to) const;
  // For a checkpoint, after hold_description.
  void save_carried_tensors(const fs::path& to) const;
  // Keeps that in memory from now on, since the base's files may change or go during a run. It
  // passes through a hidden folder in `output`.
  void hold_description(const fs::path& output);
  // What the task says of its tokens. It is empty without a tokenizer that serves the task, as
  // when the rows come from shards.
  template <class Answer>
  Answer ask_task(Answer (Task::*question)() const) const {
    try {
      return tokenizer_name.empty() ? Answer{} : (*task.*question)();
    } catch (const InputError&) {
      return {};
    }
  }

  fs::path folder;                              // the base model's; empty without model.from
  fs::path weights;                             // for WeightsReader; empty for a new model
  std::string tokenizer_name;                   // for load_tokenizer; empty if there is none
  std::function<const Tokenizer&()> tokenizer;  // as in TaskSetup
  std::string base;                             // model.from, or the model that its adapter names
  fs::path adapter_folder;
  std::shared_ptr<const Adapter> adapter;  // optional
  bool adapter_unties = false;             // it gives a tied model a head of its own
  bool keeps_first_edition = false;
  bool has_other_tokenizer = false;  // model.tokenizer takes the place of the folder's
  bool has_other_labels = false;     // than its head was trained for
  bool quantizes = false;            // lora.quantize
  bool adds_tokens = false;
  std::vector<int32_t> added_tokens;  // the ids that are new to the tokenizer
  int64_t stored_vocabulary = 0;      // if added tokens made the model's larger than its files'
  ModelConfig config;
  std::map<std::string, std::string> options;  // those of the config that the model uses
  std::shared_ptr<const Model> model;
  std::shared_ptr<const Task> task;
  int64_t max_length = 0;
  std::map<fs::path, std::string> held_description;  // by file
  std::shared_ptr<const CarriedTensors> carried;     // optional
};

}  // namespace lockstep
