#pragma once

#include <span>
#include <string>

#include "files/files.h"

namespace lockstep {

// A new TensorBoard event file in `folder`.
class EventFile {
 public:
  // TensorBoard forgets what earlier files say of `first_step` and the steps after it.
  EventFile(const fs::path& folder, int64_t first_step);

  using Scalar = std::pair<std::string, double>;
  // Those that are not finite are left out.
  void add(int64_t step, std::span<const Scalar> scalars);

 private:
  GrowingFile file_;
};

}  // namespace lockstep
