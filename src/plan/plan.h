#pragma once
// Chooses sharding and recompute for a model, and says what the run will need. Needs no device.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backend/target.h"
#include "graph/batch.h"
#include "graph/weights.h"

namespace shardtune {

struct Graph;
struct Programs;

enum class Sharding : uint8_t { Auto, None, Node, Full };
enum class Recompute : uint8_t { Auto, Off, On };

std::string_view name_of(Sharding sharding);

// Room for greedy decoding.
struct DecodeLimits {
  int64_t sequences = 0;  // at most limits.segments; their prompts must fit the limits too
  int64_t length = 0;     // prompt and answer
};

// Every rank must give the same one.
struct PlanRequest {
  Target target;
  // The largest micro-batch, in training and in evaluation.
  Bucket limits;
  bool training = true;
  std::optional<DecodeLimits> decoding;
  int world_size = 1;
  int ranks_per_node = 1;
  Sharding sharding = Sharding::Auto;
  Recompute recompute = Recompute::Auto;
  std::optional<int64_t> memory_limit;
  bool fp8 = false;
  int64_t optimizer_bytes = 0;
  bool optimizer_can_page = false;
};

// Device bytes on each rank.
struct MemoryUse {
  int64_t base_weights = 0;
  int64_t adapters = 0;  // with their gradients
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t buffers = 0;  // gathered blocks, scratch matrices, inputs and the libraries' own

  int64_t total() const { return base_weights + adapters + optimizer + activations + buffers; }
};

struct Plan {
  PlanRequest request;
  Sharding sharding = Sharding::None;  // never Auto
  int blocks = 0;
  int resident_blocks = 0;  // not sharded
  int trimmed_blocks = 0;   // recompute their norms and activations alone
  int recomputed_blocks = 0;
  int offloaded_blocks = 0;  // keep their input in host memory
  bool optimizer_on_host = false;
  MemoryUse memory;
  int64_t host_bytes = 0;    // pinned
  std::optional<bool> fits;  // unknown without a limit

  std::shared_ptr<const Graph> model;
  ParameterLayout parameters;
  std::shared_ptr<const Programs> programs;
};

// The fastest plan that fits, or else the smallest. Refuses what the target cannot run.
Plan make_plan(std::shared_ptr<const Graph> model, const PlanRequest& request);

// A few lines for the log.
std::string describe(const Plan& plan);

}  // namespace shardtune
