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

// One of the ranks that split an optimizer's state.
struct MomentPart {
  int rank = 0;
  int ranks = 1;
};

// Where a rank's moments lie in its one run of bytes, which starts as zeros. Each group of
// parameters is cut into equal parts of whole blocks, and every rank keeps what is left over. So
// all have as many bytes, and 8-bit moments are coded alike under any split.
class MomentLayout {
 public:
  MomentLayout(Optim optim, ParameterLayout parameters, MomentPart part = {});

  struct Run {
    ParameterLayout::Group group;  // or the part of one that this rank updates
    bool is_split = false;         // The other ranks' parts lie beside it, in order.
    UpdateRule rule = UpdateRule::Sgd;
    // In bytes.
    int64_t first = 0;
    int64_t second = 0;
    int64_t first_scales = 0;
    int64_t second_scales = 0;
  };
  const std::vector<Run>& runs() const { return runs_; }
  int64_t bytes() const { return bytes_; }

  // Some of this rank's bytes, and where they lie in a layout that is not split.
  struct Stretch {
    int64_t offset = 0;
    int64_t whole_offset = 0;
    int64_t bytes = 0;
    bool is_split = false;
  };
  std::vector<Stretch> stretches_in(const MomentLayout& whole) const;

  // As a checkpoint holds them: by parameter. These two need a layout that is not split.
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
