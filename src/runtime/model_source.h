#pragma once

#include "comm/world.h"
#include "data/corpus.h"
#include "hub/model_folder.h"
#include "tasks/task.h"

namespace lockstep {

// The model that a deck asks for, short of its weights, and its task. The deck must outlive it.
struct ModelSource {
  // Both fetch what is not here yet, up to `parts`. The second is collective, and rank 0 fetches.
  static ModelSource find(const Deck& deck, ModelParts parts);
  static ModelSource find(World& world, const Deck& deck, ModelParts parts);

  // For data.train or data.valid.
  CorpusRequest corpus(const Deck& deck, const std::string& split, int threads) const;
  // What a Hugging Face folder holds besides the weights.
  void save_description(const fs::path& to) const;

  fs::path folder;             // empty for a new model
  fs::path weights;            // for WeightsReader: the folder, or the file that model.from names
  std::string tokenizer_name;  // for load_tokenizer; empty if there is none
  std::function<const Tokenizer&()> tokenizer;  // as in TaskSetup
  bool adds_tokens = false;
  int64_t stored_vocabulary = 0;  // if added tokens made the model's larger than its files'
  ModelConfig config;
  std::map<std::string, std::string> options;  // those of the config that the model uses
  std::shared_ptr<const Model> model;
  std::shared_ptr<const Task> task;
  int64_t max_length = 0;
};

}  // namespace lockstep
