#pragma once

#include <array>
#include <string>

#include "files/files.h"

namespace lockstep {

// What to fetch of a model on the hub. Each includes those before it.
// What prepares a multimodal model's other inputs.
inline constexpr std::array processor_files{"preprocessor_config.json", "processor_config.json",
                                            "video_preprocessor_config.json"};

enum class ModelParts { tokenizer, config, weights };

// The folder of `name`: itself if it is a folder, the one around a file of weights, else its
// snapshot in the Hugging Face cache, fetched first if need be. Run it on one rank. `where` starts
// its errors, as from Deck::where. A PEFT adapter is fetched without its base. Unless the model's
// own tokenizer is needed, a cache that lacks it serves while the hub is out of reach.
fs::path find_model(const std::string& name, ModelParts parts, const std::string& where,
                    const std::string& revision = "main", bool needs_tokenizer = true);
// Whether find_model takes it for a name on the hub.
bool is_on_hub(const std::string& name);
// What the cache has for the main branch of a hub name, without asking the hub. Empty if nothing.
std::string cached_commit(const std::string& name);

bool has_tokenizer(const fs::path& folder);

// Copies what `from` has of these files into the existing folder `to`.
void copy_tokenizer_files(const fs::path& from, const fs::path& to);

}  // namespace lockstep
