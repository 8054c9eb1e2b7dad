#pragma once
// The state that an optimizer keeps, as the plan counts it and a checkpoint stores it.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "backend/kernel_args.h"
#include "graph/weights.h"
#include "io/tensor.h"
#include "options/options.h"

namespace shardtune {

// Where an optimizer's moments lie in its one run of bytes, which starts as zeros.
class MomentLayout {
 public:
  MomentLayout(Optim optim, ParameterLayout parameters);

  struct Run {
    ParameterLayout::Group group;
    UpdateRule rule = UpdateRule::Sgd;
    // In bytes.
    int64_t first = 0;
    int64_t second = 0;
    int64_t first_scales = 0;
    int64_t second_scales = 0;
  };
  const std::vector<Run>& runs() const { return runs_; }
  int64_t bytes() const { return bytes_; }

  // As a checkpoint holds them: by parameter, whatever the layout.
  std::vector<NamedTensor> tensors_of(const std::vector<Weight>& weights,
                                      const std::byte* state) const;
  // Returns false, and writes nothing, if `tensors` are those of another kind of optimizer.
  bool fill(const std::vector<Weight>& weights, std::span<const NamedTensor> tensors,
            std::byte* state) const;

 private:
  struct Piece;
  std::vector<Piece> pieces(const std::vector<Weight>& weights) const;

  ParameterLayout parameters_;
  std::vector<Run> runs_;
  int64_t bytes_ = 0;
};

}  // namespace shardtune
