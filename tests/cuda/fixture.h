#pragma once

#include <gmock/gmock.h>

#include "core/error.h"
#include "tests/kernels/rig.h"
#include "tests/simulator/settings.h"

namespace lockstep::testing {

using namespace kernels;
using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline std::string warnings_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  const std::string error = error_of(action);
  std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(error, "no error");
  return warnings;
}

class CudaBackend : public ::testing::Test {
 protected:
  ~CudaBackend() override { sim::settings() = original; }

  Matmul linear(int64_t rows) {
    return {.a = rig.normal(f16, rows, 16),
            .b = rig.normal(f16, 24, 16),
            .bias = rig.normal(f16, 1, 24),
            .out = rig.output(f16, rows, 24),
            .transpose_b = true};
  }

  const sim::Settings original = sim::settings();
  const sim::Counters& counters = sim::counters();
  const std::unique_ptr<Device> gpu = open_gpu(0);
  Rig rig{*gpu};
};

}  // namespace lockstep::testing
