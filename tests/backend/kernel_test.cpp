#include "backend/kernel_test.h"

#include <cmath>

#include "core/error.h"

namespace shardtune {

void PrintTo(const Target& target, std::ostream* out) {
  *out << (target.kind == DeviceKind::Cpu ? "cpu_" : "cuda_") << name_of(target.dtype);
  if (target.attention == AttentionMethod::Own) *out << "_own";
  if (target.attention == AttentionMethod::Tiled) *out << "_tiled";
}

namespace test {
namespace {

// Each input moves so little that curvature does not show, and doubles still resolve the change.
constexpr double kStep = 1e-4;
// A direction is scaled so that the slope's error is about the gradient's relative error.
constexpr double kSlopeTolerance = 5e-5;

Backend& cpu() {
  static const std::unique_ptr<Backend> backend = make_cpu_backend();
  return *backend;
}

bool is_gradient(const Result& result) { return result.name.starts_with("d:"); }

// The scalar whose gradients the backward kernels compute.
double objective(const Definition& definition, const Grids& inputs) {
  double sum = 0;
  for (const auto& [name, values] : definition(inputs)) {
    if (inputs.contains("d:" + name)) sum += dot(values, inputs.at("d:" + name));
  }
  return sum;
}

// How far the gradients' slope along a random direction is from a central difference.
double slope_error(const Definition& definition, const Grids& inputs,
                   const std::vector<Result>& gradients) {
  Grids ahead = inputs;
  Grids behind = inputs;
  double slope = 0;
  for (const auto& [name, gradient, tolerance] : gradients) {
    const double norm = std::sqrt(dot(gradient, gradient));
    const Grid direction =
        normal("along " + name, gradient.rows(), gradient.cols(), norm > 0 ? 1 / norm : 1);
    const std::string input = name.substr(2);
    slope += dot(gradient, direction);
    ahead.at(input) = inputs.at(input) + (kStep * direction);
    behind.at(input) = inputs.at(input) + (-kStep * direction);
  }
  const double rise = objective(definition, ahead) - objective(definition, behind);
  return std::abs((rise / (2 * kStep)) - slope);
}

std::string gradient_problem(const Definition& definition, const Grids& inputs,
                             std::vector<Result> results) {
  std::erase_if(results, std::not_fn(is_gradient));
  if (results.empty() || slope_error(definition, inputs, results) <= kSlopeTolerance) return {};
  std::string problem = "relative errors against finite differences:";
  for (const Result& gradient : results) {
    problem +=
        fmt::format(" {} {:.2g}", gradient.name, slope_error(definition, inputs, {gradient}));
  }
  return problem;
}

}  // namespace

void Kernel::SetUp() {
  if (!on_gpu()) return;
  static const GpuCensus census = count_gpus();
  if (census.count == 0) GTEST_SKIP() << "needs a GPU: " << census.why_none;
  if (dtype() == DType::BF16 && describe_gpu(0).compute_capability < 80) {
    GTEST_SKIP() << "needs a GPU with bf16";
  }
}

Backend& Kernel::backend() {
  if (!on_gpu()) return cpu();
  // Never destroyed, since CUDA may shut down before static objects do.
  static auto& gpus = *new std::map<std::pair<DType, AttentionMethod>, std::unique_ptr<Backend>>;
  std::unique_ptr<Backend>& gpu = gpus[{dtype(), GetParam().attention}];
  if (!gpu) gpu = make_cuda_backend(0, dtype(), GetParam().attention);
  return *gpu;
}

void Kernel::report(const std::string& subject, const std::string& problem) {
  if (!problem.empty()) ADD_FAILURE() << subject << ": " << problem;
}

void Kernel::check(const std::string& name, const Launch& launch,
                   const Definition& definition) try {
  Rig reference(cpu(), dtype());
  launch(reference);
  const std::vector<Result> expected = reference.finish();

  Rig rig(backend(), dtype(), dtype() == DType::F16);
  launch(rig);
  const std::vector<Result> found = rig.finish();
  for (const std::string& fault : rig.faults()) report(name, fault);
  ST_ASSERT(!found.empty() && found.size() == expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const double tolerance = on_gpu() ? found[i].tolerance.in(dtype()) : 0;
    report(fmt::format("{}: {} against {}", name, found[i].name, on_gpu() ? "the CPU" : "a rerun"),
           expected[i].values.mismatch(found[i].values, tolerance));
  }
  if (on_gpu()) return;

  const Grids defined = definition(rig.inputs());
  for (const Result& result : found) {
    if (is_gradient(result)) continue;
    report(fmt::format("{}: {} against its definition", name, result.name),
           defined.at(result.name).mismatch(result.values, result.tolerance.least));
  }
  report(name, gradient_problem(definition, rig.inputs(), found));
} catch (const std::exception& error) {
  report(name, fmt::format("threw: {}", error.what()));
}

INSTANTIATE_TEST_SUITE_P(, Kernel,
                         testing::Values(Target{DeviceKind::Cpu, DType::F32},
                                         Target{DeviceKind::Cuda, DType::BF16},
                                         Target{DeviceKind::Cuda, DType::F32},
                                         Target{DeviceKind::Cuda, DType::F16}),
                         testing::PrintToStringParamName());

}  // namespace test
}  // namespace shardtune
