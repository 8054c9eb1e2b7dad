#pragma once
// The fixture that runs a case on every back end present.

#include <gtest/gtest.h>

#include "backend/rig.h"

namespace shardtune {
// GoogleTest looks for this name.
void PrintTo(const Target& target, std::ostream* out);  // NOLINT(readability-identifier-naming)
}  // namespace shardtune

namespace shardtune::test {

// Sets up buffers and launches kernels, forward and then backward. By convention the input "d:y" is
// the gradient that arrives for the output "y", and the output "d:x" is that of the input "x".
using Launch = std::function<void(Rig&)>;
// The forward outputs, by name, as a function of the inputs.
using Definition = std::function<Grids(const Grids&)>;

class Kernel : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  static Backend& backend();
  static bool on_gpu() { return GetParam().kind == DeviceKind::Cuda; }
  static DType dtype() { return GetParam().dtype; }

  // On the CPU: outputs match the definition, gradients match its finite differences, and a second
  // run gives the same bits. On a GPU: all of them match the CPU's. fp16 runs as captured graphs.
  static void check(const std::string& name, const Launch& launch, const Definition& definition);

  // For a table of structs that each have a `name`, a `launch` and a `define`.
  template <typename Case>
  static void check_all(const std::vector<Case>& cases) {
    for (const Case& one : cases) {
      check(
          one.name, [&](Rig& rig) { one.launch(rig); },
          [&](const Grids& inputs) { return one.define(inputs); });
    }
  }

  // Fails the test, without stopping it, unless `problem` is empty.
  static void report(const std::string& subject, const std::string& problem);
};

}  // namespace shardtune::test
