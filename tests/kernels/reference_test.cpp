// Who checks the checker: the reference's gradients against finite differences of its forward
// passes, and the rig against a back end with planted faults.
#include "tests/kernels/reference.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "tests/kernels/attention_cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

class Reference : public ::testing::Test {
 protected:
  struct Pair {
    Tensor value;
    Tensor gradient;
  };

  Tensor normal(int64_t rows, int64_t cols) { return rig.normal(DType::f64, rows, cols); }

  // The loss is the sum of each output times its gradient.
  void expect_gradients(const Kernel& forward, const std::vector<Kernel>& backward,
                        const std::vector<Pair>& inputs, const std::vector<Pair>& outputs) {
    Mirror exact = rig.mirror();
    Mirror nudged = exact;
    reference::run(forward, exact);
    for (const Kernel& kernel : backward) reference::run(kernel, exact);

    const auto loss_with = [&](Cell& input, double value) {
      input.value = value;
      reference::run(forward, nudged);
      double loss = 0;
      for (const auto& [out, gradient] : outputs) {
        for (int64_t i = 0; i < out.count(); ++i)
          loss += nudged[out](0, i) * nudged[gradient](0, i);
      }
      return loss;
    };
    constexpr double step = 1e-5;
    for (const auto& [input, gradient] : inputs) {
      for (int64_t i = 0; i < input.count(); ++i) {
        Cell& cell = nudged[input].at(0, i);
        const double value = cell.value;
        const double slope =
            (loss_with(cell, value + step) - loss_with(cell, value - step)) / step / 2;
        cell.value = value;
        ASSERT_NEAR(exact[gradient](0, i), slope, 1e-7) << "element " << i;
      }
    }
  }

  std::unique_ptr<Device> device = open_cpu(1);
  Rig rig{*device};
};

TEST_F(Reference, ActivationGradients) {
  using enum Nonlinearity;
  for (const auto function : {gelu_tanh, gelu_erf, relu, silu, sigmoid, tanh}) {
    for (const int64_t cols : {9, 18}) {
      const Activation f{function, normal(3, cols), normal(3, 9), rig.mask(0.3f, 3)};
      const ActivationBackward b{function, f.x, normal(3, 9), normal(3, cols), f.mask};
      expect_gradients(f, {b}, {{f.x, b.grad_x}}, {{f.out, b.grad_out}});
    }
  }
}

TEST_F(Reference, RotaryGradients) {
  const Rotary f{normal(3, 12), normal(3, 4), 2, normal(1, 4), normal(1, 4), 0.01f, normal(3, 12)};
  const RotaryBackward b{f, normal(3, 12), {normal(1, 4)}, {normal(1, 4)}};
  expect_gradients(f, {b},
                   {{f.x, b.grads},
                    {f.query_weight, b.grad_query_weight.tensor},
                    {f.key_weight, b.grad_key_weight.tensor}},
                   {{f.out, b.grads}});
}

TEST_F(Reference, PointwiseLossGradients) {
  const PointwiseLoss f{normal(3, 2), rig.column({0, 1, 1}), normal(3, 1)};
  const PointwiseLoss b{f.logits, f.labels, f.losses, rig.number(2.5)};
  const Tensor scales = rig.tensor(DType::f64, 3, 1, [](int64_t) { return 2.5; });
  expect_gradients(f, {b}, {{f.logits, f.logits}}, {{f.losses, scales}});
}

TEST_F(Reference, EmbeddingGradients) {
  const Lookup lookup{normal(4, 3), rig.column({2, -1, 0, 2})};
  const Embedding f{{lookup}, normal(4, 3)};
  const EmbeddingBackward b{normal(4, 3), lookup.ids, rig.column({1, 2, 0, 3}), normal(4, 3)};
  expect_gradients(f, {b}, {{lookup.table, b.grad_table}}, {{f.out, b.grad_out}});
}

TEST_F(Reference, NormGradients) {
  const auto rows = [&] { return normal(4, 7); };
  const auto row = [&] { return normal(1, 7); };
  for (const bool centred : {true, false}) {
    const Norm f{rows(), rows(), rig.mask(0.3f, 4), row(), row(), 0.01f, centred,
                 rows(), rows(), normal(4, 2)};
    const NormBackward b{rows(), rows(), f.sum,  f.moments, f.weight, centred,
                         f.mask, rows(), rows(), {row()},   {row()}};
    expect_gradients(f, {b},
                     {{f.x, b.grad_x},
                      {f.residual, b.grad_residual},
                      {f.weight, b.grad_weight.tensor},
                      {f.bias, b.grad_bias.tensor}},
                     {{f.out, b.grad_out}, {f.sum, b.grad_sum}});
  }
}

TEST_F(Reference, CrossEntropyGradients) {
  const CrossEntropy f{normal(3, 8), rig.column({0, 5, 2}), 6, normal(3, 1)};
  const CrossEntropy b{f.logits, f.labels, f.classes, f.losses, rig.number(2.5)};
  const Tensor scales = rig.tensor(DType::f64, 3, 1, [](int64_t) { return 2.5; });
  expect_gradients(f, {b}, {{f.logits, f.logits}}, {{f.losses, scales}});
}

TEST_F(Reference, AttentionGradients) {
  using Bias = AttentionSetup::Bias;
  for (const Bias bias : {Bias::shared, Bias::per_query}) {
    const AttentionBackward b = make_attention(rig, DType::f64,
                                               {.queries = {4, 0, 3},
                                                .keys = {6, 1, 2},
                                                .head_size = 2,
                                                .heads = 4,
                                                .key_heads = 2,
                                                .causal = true,
                                                .prefix = {4, 0, 0},
                                                .bias = bias,
                                                .reach = 1,
                                                .dropout = 0.3f});
    const Attention& f = b.forward;
    const ColumnSum shared{b.grad_bias, normal(1, f.bias.cols)};
    expect_gradients(f, {b, shared},
                     {{f.q, b.grad_q},
                      {f.k, b.grad_k},
                      {f.v, b.grad_v},
                      {f.bias, bias == Bias::shared ? shared.out : b.grad_bias}},
                     {{f.out, b.grad_out}});
  }
}

// The CPU, with something going wrong after each Dropout kernel.
class Faulty final : public Device {
 public:
  explicit Faulty(std::function<void(const Dropout&)> fault) : fault_(std::move(fault)) {}

  DeviceInfo info() const override { return cpu_->info(); }
  int64_t free_bytes() const override { return cpu_->free_bytes(); }
  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    return cpu_->allocate(bytes, purpose);
  }
  void upload(const void* from, const Tensor& to) override { cpu_->upload(from, to); }
  void download(const Tensor& from, void* to) override { cpu_->download(from, to); }
  void synchronize() override {}
  Buffer allocate_on_host(int64_t bytes, std::string_view purpose) override {
    return cpu_->allocate_on_host(bytes, purpose);
  }
  uint64_t start_transfer(const Tensor& on_device, void* on_host, Toward toward) override {
    return cpu_->start_transfer(on_device, on_host, toward);
  }
  void await_transfer(uint64_t ticket) override { cpu_->await_transfer(ticket); }
  void prepare(const Kernel& largest) override { cpu_->prepare(largest); }
  void run(const Kernel& kernel) override {
    cpu_->run(kernel);
    fault_(std::get<Dropout>(kernel));
  }

 private:
  std::unique_ptr<Device> cpu_ = open_cpu(1);
  std::function<void(const Dropout&)> fault_;
};

std::string complaint_about(DType dtype, const std::function<void(const Dropout&)>& fault) {
  Faulty device(fault);
  Rig rig(device);
  try {
    const auto near_one = [&](int64_t) { return 1 + rig.random_normal() / 8; };
    rig.check(Dropout{.x = rig.tensor(dtype, 2, 9, near_one),
                      .residual = rig.tensor(dtype, 2, 9, near_one),
                      .out = rig.output(dtype, 2, 9)});
  } catch (const RunError& error) {
    return error.what();
  }
  return "none";
}

TEST(Rig, CatchesPlantedFaults) {
  using ::testing::HasSubstr;
  EXPECT_EQ(complaint_about(DType::bf16, [](const Dropout&) {}), "none");
  const auto off_by_two_units = [](const Dropout& k) { k.out.as<uint16_t>()[10] += 2; };
  EXPECT_THAT(complaint_about(DType::bf16, off_by_two_units), HasSubstr("at [1, 1]"));
  EXPECT_THAT(complaint_about(DType::f16, off_by_two_units), HasSubstr("at [1, 1]"));

  const auto fp32_complaint = [](const std::function<void(const Dropout&)>& fault) {
    return complaint_about(DType::f32, fault);
  };
  EXPECT_THAT(fp32_complaint([](const Dropout& k) { k.out.as<float>()[3] *= 1.00001f; }),
              HasSubstr("at [0, 3]"));
  EXPECT_THAT(fp32_complaint([](const Dropout& k) { k.out.as<float>()[3] = std::nanf(""); }),
              HasSubstr("has nan"));
  EXPECT_THAT(fp32_complaint([](const Dropout& k) { k.out.as<float>()[18] = 0; }),
              HasSubstr("left alone"));
  EXPECT_THAT(fp32_complaint([](const Dropout& k) { k.x.as<float>()[0] = 0; }),
              HasSubstr("left alone"));
  int runs = 0;
  EXPECT_THAT(fp32_complaint([&](const Dropout& k) { k.out.as<uint32_t>()[0] ^= runs++; }),
              HasSubstr("other bits"));
}

}  // namespace
}  // namespace lockstep::testing
