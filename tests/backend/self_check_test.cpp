#include "backend/check/trial.h"

#include <gmock/gmock.h>

#include <cmath>

#include "backend/kernel_test.h"
#include "core/error.h"

namespace shardtune::test {
namespace {

using testing::HasSubstr;

TEST_P(Kernel, EverySelfCheckPasses) {
  const bool has_fp8 = backend().target().compute_capability == 90 && dtype() != DType::F32;
  const std::vector<KernelCheck> checks = check_kernels(backend(), has_fp8);
  EXPECT_EQ(checks.size(), has_fp8 ? 25 : 24);
  for (const KernelCheck& check : checks) {
    EXPECT_TRUE(check.passed()) << check.verdict();
    // No false alarm is near.
    if (check.name != "FP8 products") {
      EXPECT_LE(check.error, check.limit / 3) << check.verdict();
    }
  }
}

// A kernel that doubles its input, except on the device under test.
KernelCheck check_with_fault(const std::function<void(Backend&, Matrix, Matrix)>& faulty) {
  const std::unique_ptr<Backend> device = make_cpu_backend();
  return compare_with_cpu(*device, "doubling", [&](Trial& trial) {
    const Matrix x = trial.input(100, 8);
    const Matrix out = trial.output(100, 8);
    if (&trial.backend() == device.get()) {
      faulty(*device, x, out);
    } else {
      trial.backend().add(x, 2, {}, out);
    }
    trial.keep(out);
  });
}

TEST(SelfCheck, TellsWrongUnwrittenAndFailedResultsFromRightOnes) {
  const auto scaling = [](float scale, int64_t rows) {
    return check_with_fault([=](Backend& backend, Matrix x, Matrix out) {
      backend.add(x.row_range(0, rows), scale, {}, out.row_range(0, rows));
    });
  };
  EXPECT_TRUE(scaling(2, 100).passed());
  EXPECT_THAT(scaling(2.02F, 100).verdict(), HasSubstr("WRONG doubling: error 1.0e-02"));
  EXPECT_THAT(scaling(2, 99).verdict(), HasSubstr("WRONG doubling: error inf"));
  const KernelCheck thrown = check_with_fault([](Backend&, Matrix, Matrix) { fail("no engine"); });
  EXPECT_FALSE(thrown.passed());
  EXPECT_EQ(thrown.verdict(), "FAILED doubling: no engine");
}

}  // namespace
}  // namespace shardtune::test
