#pragma once
// Clipping and the update, and the moments that they keep.

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/tensor.h"
#include "runtime/engine.h"
#include "train/options.h"

namespace shardtune {

// Where an optimizer's moments lie in its one run of bytes, which starts as zeros.
class MomentLayout {
 public:
  MomentLayout(const std::string& optim, ParameterLayout parameters);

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

inline bool is_paged(const std::string& optim) { return optim.starts_with("paged_"); }

class Optimizer {
 public:
  Optimizer(Backend& backend, Engine& engine, const Options& options);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Queues the update, which clears the gradients. A step that is not finite changes nothing else.
  void step() { update_(); }

  const MomentLayout& layout() const { return layout_; }
  std::byte* state() { return state_.get(); }

 private:
  MomentLayout layout_;
  Memory state_;
  std::function<void()> update_;
};

}  // namespace shardtune
