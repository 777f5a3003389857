// Runs the table on a GPU or on the simulator, whichever is linked.
#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

#include "tests/kernels/cases.h"

namespace {

bool is_set(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const lockstep::VisibleGpus gpus = lockstep::visible_gpus();
  if (gpus.count == 0) {
    const bool required = is_set("LOCKSTEP_REQUIRE_GPU");
    fmt::print("{}: no GPU: {}\n", required ? "failed" : "skipped", gpus.why_none);
    constexpr int skipped = 77;
    return required ? EXIT_FAILURE : skipped;
  }
  const auto open = [] { return lockstep::open_gpu(0); };
  using lockstep::testing::Large;
  const bool real = lockstep::testing::is_real_gpu(*open()) || is_set("LOCKSTEP_REAL_SIZES");
  lockstep::testing::register_cases("", open, real ? Large::real : Large::toy);
  const int status = RUN_ALL_TESTS();
  if (testing::UnitTest::GetInstance()->test_to_run_count() > 0) return status;
  fmt::print("failed: the filter matches no case\n");
  return EXIT_FAILURE;
}
