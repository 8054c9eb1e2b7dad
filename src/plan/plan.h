#pragma once
// Chooses sharding and recompute for a model, and says what the run will need. Needs no device.

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/target.h"
#include "core/choices.h"
#include "graph/batch.h"
#include "graph/decode_spec.h"
#include "graph/weights.h"
#include "plan/host_use.h"

namespace shardtune {

struct Graph;
struct Programs;

enum class Sharding : uint8_t { Auto, None, Node, Full };
enum class Recompute : uint8_t { Auto, Off, On };

inline const Choices<Sharding> kShardings{{"auto", Sharding::Auto},
                                          {"none", Sharding::None},
                                          {"node", Sharding::Node},
                                          {"full", Sharding::Full}};
inline const Choices<Recompute> kRecomputes{
    {"auto", Recompute::Auto}, {"false", Recompute::Off}, {"true", Recompute::On}};

// One way to run the model's graph. It keeps the nodes that its results and gradients need.
struct ProgramSpec {
  std::string name;
  std::vector<std::string> results;    // among those that the graph names
  bool trains = false;                 // adds the backward pass, dropout and any FP8
  std::optional<DecodeSpec> decoding;  // in place of results
  bool captured = false;               // replayed as a CUDA graph for each bucket
  bool shares_prefixes = false;
};

// Every rank must give the same one.
struct PlanRequest {
  Target target;
  // The largest micro-batch of any program that does not decode.
  Bucket limits;
  std::vector<ProgramSpec> programs;  // the one that runs most comes first
  int world_size = 1;
  int ranks_per_node = 1;
  int sequence_split = 1;  // the ranks of a team, in the programs that do not decode
  Sharding sharding = Sharding::Auto;
  Recompute recompute = Recompute::Auto;
  std::optional<int64_t> memory_limit;
  std::vector<HostRoom> host_rooms;  // none, for no limit
  bool has_unified_memory = false;   // as a GPU that is built into its host has
  bool fp8 = false;
  bool spends_spare_memory = false;  // on unpacked weights, where a GPU trains under a limit
  // On each of that many ranks, which split the optimizer's state.
  std::function<int64_t(int ranks)> optimizer_bytes = [](int /*ranks*/) { return 0; };
  bool optimizer_can_page = false;
  int checkpoint_copies = 0;  // that rank 0 will make at a time, in host memory

  bool trains() const;
  int teams() const { return world_size / sequence_split; }
  bool teams_cross_nodes() const {
    return world_size > ranks_per_node && ranks_per_node % sequence_split != 0;
  }
  bool device_memory_is_hosts() const {
    return target.kind == DeviceKind::Cpu || has_unified_memory;
  }
  const ProgramSpec& program(std::string_view name) const;
  Bucket limits_of(const ProgramSpec& spec) const {
    return spec.decoding ? spec.decoding->limits() : limits;
  }
};

// Device bytes on each rank.
struct MemoryUse {
  int64_t base_weights = 0;
  int64_t adapters = 0;  // with their gradients, and the reference model's
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t buffers = 0;       // gathered blocks, scratch matrices, inputs and the libraries' own
  int64_t reward_model = 0;  // all of that model's own plan
  int64_t nccl = 0;          // among the buffers
  int64_t unpacked = 0;      // likewise

  int64_t total() const {
    return base_weights + adapters + optimizer + activations + buffers + reward_model;
  }
};

// What a plan lacks: the less, the nearer it is to fitting.
struct Shortfall {
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
  bool passes_cudnn_limit = false;

  auto operator<=>(const Shortfall&) const = default;
};

struct Plan {
  PlanRequest request;
  Sharding sharding = Sharding::None;  // never Auto
  int blocks = 0;
  int resident_blocks = 0;  // not sharded
  int unpacked_blocks = 0;  // keep their weights unpacked as well
  int trimmed_blocks = 0;   // recompute their norms and activations alone
  int recomputed_blocks = 0;
  int offloaded_blocks = 0;         // keep their input in host memory
  bool optimizer_is_split = false;  // among shard_ranks()
  bool optimizer_on_host = false;
  MemoryUse memory;
  int64_t host_bytes = 0;  // offloaded, and pinned
  int64_t staging_bytes = 0;
  int64_t checkpoint_bytes = 0;  // of all its copies
  int64_t cache_bytes = 0;       // for decoding; it takes turns with other programs' activations
  std::optional<int64_t> passed_cudnn_limit;  // in tokens, if a micro-batch has more

  std::shared_ptr<const Graph> model;
  ParameterLayout parameters;
  std::shared_ptr<const Programs> programs;

  // The ranks that sharded blocks are cut among.
  int shard_ranks() const {
    return sharding == Sharding::Node ? request.ranks_per_node : request.world_size;
  }
  HostUse host_use(int ranks, bool has_rank_0 = true) const;
  // The room that it overruns by most, or null.
  const HostRoom* overrun_room() const;

  // Each is true without a limit.
  bool fits_device() const { return memory.total() <= request.memory_limit.value_or(INT64_MAX); }
  bool fits_host() const { return overrun_room() == nullptr; }
  bool fits() const { return shortfall() == Shortfall(); }
  Shortfall shortfall() const;
  // Whether it recomputes or offloads more than was asked for, or does not fit at all.
  bool is_pressed() const;
};

// The fastest plan that fits, or else the smallest. Refuses what the target cannot run.
Plan make_plan(std::shared_ptr<const Graph> model, const PlanRequest& request);

// The time of a micro-batch of that many tokens, at nominal speeds. It only ranks plans.
double estimate_seconds(const Plan& plan, int64_t tokens);

// A few lines for the log.
std::string describe(const Plan& plan);
std::string describe(const MemoryUse& memory);
// The same on two ranks only if they will run the same ops and collectives.
uint64_t digest_of(const Plan& plan);

}  // namespace shardtune
