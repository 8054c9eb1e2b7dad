#pragma once
// What the passes and the executor need to know of an op. Ops are immutable, and shared by nodes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "graph/value.h"
#include "graph/weights.h"

namespace shardtune {

struct Graph;
struct Node;
class Backward;

// What decides the size of a step's buffers.
struct Sizing {
  Target target;
  Bucket limits;
  bool fp8 = false;
  bool decoding = false;
};

// The ranks that split each micro-batch among them. Collectives are as in Communicator, and take
// their place in the order of the compute lane.
class Team {
 public:
  virtual ~Team() = default;
  virtual int member() const = 0;
  virtual int size() const = 0;
  virtual void all_gather(const void* part, void* whole, int64_t part_bytes) = 0;
  virtual void all_to_all(const void* from, void* to, int64_t part_bytes) = 0;
  virtual void all_reduce(float* values, int64_t count) = 0;
};

// One node's view of the running step.
class Context {
 public:
  virtual ~Context() = default;
  virtual Backend& backend() = 0;
  virtual const Sizing& sizing() const = 0;
  virtual const Bucket& bucket() const = 0;
  virtual bool training() const = 0;

  // Empty for an optional value that the node lacks.
  virtual Matrix input(int index) const = 0;
  virtual Matrix output(int index) const = 0;
  // An output and the one after it, which holds its scales.
  Fp8Rows fp8_output(int index) const { return {output(index), output(index + 1).as<float>()}; }
  virtual Workspace workspace() const = 0;

  // These give null for kNoWeight, and gradient() does for a frozen weight.
  virtual PackedMatrix weight(WeightId id) const = 0;
  virtual float* gradient(WeightId id) const = 0;
  const float* floats(WeightId id) const { return reinterpret_cast<const float*>(weight(id).data); }
  virtual const StepState* step_state() const = 0;
  virtual float* loss_sum() const = 0;

  // Logs a line, unless the run has logged it before.
  virtual void note(const std::string& line) = 0;

  // Only for a graph whose sequences are split.
  virtual Team& team() const = 0;
  virtual void gather_unit(int unit, void* whole) = 0;
  virtual void reduce_gradients(int64_t offset, int64_t count) = 0;
};

// How an op's outputs relate to its inputs in memory.
enum class Aliasing : uint8_t {
  None,
  Split,   // The outputs are the input's column ranges.
  Concat,  // The inputs are written straight into the output's column ranges, where they can be.
};

// A run of the flat buffer of gradients, in elements.
struct GradientRange {
  int64_t offset = 0;
  int64_t count = 0;

  bool holds(int64_t element) const { return element >= offset && element < offset + count; }
};

class Op {
 public:
  virtual ~Op() = default;
  // The class that profiles count it under.
  virtual std::string_view name() const = 0;
  virtual void run(Context& context) const = 0;
  // Starts slow set-up ahead of the first run.
  virtual void prepare(Context& /*context*/) const {}
  // Emits the nodes that turn the outputs' gradients into those of the inputs and weights.
  virtual void backward(Backward& rule) const;

  // The weights that it reads, and those whose gradient it adds to. kNoWeight is passed over.
  virtual std::vector<WeightId> weights() const { return {}; }
  virtual std::vector<WeightId> trains() const { return {}; }
  // Whether it computes the loss, where differentiation starts.
  virtual bool is_loss() const { return false; }
  // Whether it is worth running twice to save its output: one pass over memory, and no product.
  virtual bool is_cheap() const { return false; }
  // Whether an output is too small to drop, or a choice that a second run might make otherwise.
  virtual bool is_never_recomputed(int /*output*/) const { return false; }

  // How often it multiplies the rows of input 0 by its matrices, for estimates of time.
  virtual int products(const Node& /*node*/) const { return 0; }

  virtual int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                                  const Sizing& /*sizing*/) const {
    return 0;
  }
  virtual Aliasing aliasing() const { return Aliasing::None; }
  // The inputs that an output may be written over, best first.
  virtual std::vector<int> may_overwrite(int /*output*/) const { return {}; }
  // The optional input that is added to output 0 at no cost, or -1.
  virtual int addend_input() const { return -1; }
  // The optional Context::fp8_output() that repeats output 0, if that is `cols` wide, or -1.
  virtual int fp8_copy_output(int64_t /*cols*/) const { return -1; }

  virtual Lane lane() const { return Lane::Compute; }
  // The gradients that it rewrites from a side lane.
  virtual GradientRange reduces() const { return {}; }
  virtual bool only_in_last_micro_batch() const { return false; }
};

}  // namespace shardtune
