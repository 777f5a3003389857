#pragma once

#include "models/model.h"

namespace lockstep {

std::unique_ptr<Model> make_bert(ConfigReader& config);
std::unique_ptr<Model> make_gpt2(ConfigReader& config);
std::unique_ptr<Model> make_xlnet(ConfigReader& config);
std::unique_ptr<Model> make_t5(ConfigReader& config);
std::unique_ptr<Model> make_llama(ConfigReader& config);

}  // namespace lockstep
