#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <functional>
#include <set>
#include <string>

#include "core/error.h"
#include "files/files.h"

namespace lockstep {

using testing::ElementsAre;
using testing::HasSubstr;

// A test with an empty working directory of its own.
class InScratchFolder : public testing::Test {
 protected:
  InScratchFolder() { fs::current_path(mkdtemp(folder_.data())); }
  ~InScratchFolder() override {
    std::error_code ignored;
    fs::current_path(before_, ignored);
    fs::remove_all(folder_, ignored);
  }

  static std::set<std::string> names_in(const fs::path& folder) {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
    return names;
  }

 private:
  fs::path before_ = fs::current_path();
  std::string folder_ = fs::temp_directory_path() / "lockstep-XXXXXX";
};

// The message of the error that `work` throws, which must have that code and be one line.
inline std::string error_of(const std::function<void()>& work,
                            ExitCode code = ExitCode::bad_input) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_EQ(std::string(error.what()).find('\n'), std::string::npos) << error.what();
    return error.what();
  }
  return "no error";
}

}  // namespace lockstep
