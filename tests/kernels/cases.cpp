#include "tests/kernels/cases.h"

#include <gtest/gtest.h>

namespace lockstep::testing {
namespace {

class CaseTest : public ::testing::Test {
 public:
  explicit CaseTest(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

 private:
  std::function<void()> body_;
};

}  // namespace

void add_case(Cases& cases, const std::string& kernel, const std::string& name,
              const std::function<void(Rig&)>& body) {
  cases.push_back({kernel, name, body});
}

void add_typed(Cases& cases, const std::string& kernel, const std::string& name,
               const std::function<void(Rig&, DType)>& body) {
  for (const DType dtype : float_types) {
    add_case(cases, kernel, fmt::format("{}_{}", name_of(dtype), name),
             [body, dtype](Rig& rig) { body(rig, dtype); });
  }
}

void add_shaped(Cases& cases, const std::string& kernel, void (*body)(Rig&, DType, Shape)) {
  for (const Shape shape : shapes) {
    add_typed(cases, kernel, shape.name(), [=](Rig& rig, DType dtype) { body(rig, dtype, shape); });
  }
}

void register_cases(const std::string& prefix, const std::function<std::unique_ptr<Device>()>& open,
                    Large large) {
  Cases cases;
  add_row_cases(cases);
  add_position_cases(cases);
  add_choice_cases(cases);
  add_loss_cases(cases);
  add_matmul_cases(cases);
  if (large == Large::real) add_large_matmul_cases(cases);
  if (large != Large::none) add_large_cases(cases, large);
  add_attention_cases(cases);
  add_recurrent_cases(cases);
  add_expert_cases(cases);
  add_update_cases(cases);
  for (const Case& one : cases) {
    const std::function<void()> run = [open, body = one.body] {
      const std::unique_ptr<Device> device = open();
      Rig rig(*device);
      body(rig);
    };
    ::testing::RegisterTest((prefix + one.kernel).c_str(), one.name.c_str(), nullptr, nullptr,
                            __FILE__, __LINE__, [run] { return new CaseTest(run); });
  }
}

}  // namespace lockstep::testing
