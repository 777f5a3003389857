#pragma once

#include "models/encoder.h"
#include "tasks/label_task.h"

namespace lockstep {

// A LabelTask that needs every token to see its whole sequence.
class EncoderTask : public LabelTask {
 public:
  explicit EncoderTask(const TaskSetup& setup)
      : EncoderTask(setup, setup.model_as<Encoder>("an encoder, such as bert")) {}

 protected:
  const Encoder& model() const { return model_; }
  // The tokens around a sequence: [CLS] and [SEP].
  int32_t opening() const { return tokenizer().find_token(TokenRole::cls).value_or(closing()); }
  int32_t closing() const { return tokenizer().token(TokenRole::sep, "task " + deck().task); }

 private:
  EncoderTask(const TaskSetup& setup, const Encoder& model)
      : LabelTask(setup, model), model_(model) {}

  const Encoder& model_;
};

}  // namespace lockstep
