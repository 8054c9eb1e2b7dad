#include "plan/speed.h"

#include <algorithm>
#include <utility>

#include "ops/attention.h"
#include "ops/delta.h"
#include "ops/linear.h"
#include "ops/team.h"
#include "parallel/insert_collectives.h"
#include "plan/programs.h"

namespace shardtune {
namespace {

// Shares of the peak arithmetic in 16 bits. These and the next are fitted to bench/results.json.
constexpr double kProductShare = 0.725;
constexpr double kFp8ProductShare = 1.25;
constexpr double kExpertShare = 0.23;
constexpr double kCudnnShare = 0.42;
constexpr double kOwnAttentionShare = 0.25;
constexpr double kTiledAttentionShare = 0.007;
// Shares of the peak bandwidth.
constexpr double kTrafficShare = 0.8;
constexpr double kAttentionTrafficShare = 0.2;
constexpr double kAdapterTrafficShare = 0.047;
constexpr double kDeltaTrafficShare = 0.1;
constexpr double kDecodingTrafficShare = 0.3;

constexpr double kSecondsPerNode = 2.5e-6;
// The update reads and writes each parameter, its gradient and two moments, and first the norm.
constexpr double kUpdateBytesPerParameter = 36;

// Nominal.
constexpr double kNvlinkBytesPerS = 200e9;
constexpr double kPcieOrNetworkBytesPerS = 20e9;

double as_real(int64_t count) { return static_cast<double>(count); }

class Timer {
 public:
  Timer(const Program& program, const Bucket& sizes, const Card& card)
      : graph_(program.graph), sizing_(program.sizing), sizes_(sizes), card_(card) {}

  double seconds_of(const Node& node) const {
    if (node.op->aliasing() != Aliasing::None || node.op->lane() != Lane::Compute ||
        node.ticket >= 0 || node.sets_up)
      return 0;
    return kSecondsPerNode + seconds_for_rows(node) +
           moving(adapter_bytes(node), kAdapterTrafficShare);
  }

  double seconds_in_decoding(const Node& node) const {
    if (node.op->aliasing() != Aliasing::None || node.op->lane() != Lane::Compute) return 0;
    int64_t bytes = 0;
    for (const WeightId id : node.op->weights()) {
      if (id != kNoWeight && node.op->products(node) > 0)
        bytes += packed_bytes(graph_.weights[id].layout);
    }
    if (const auto* attention = node.as<ops::Attention>()) {
      const AttentionShape& shape = attention->spec().shape;
      const int64_t keys =
          shape.window > 0 ? std::min<int64_t>(shape.window, sizes_.longest) : sizes_.longest;
      bytes += 2 * sizes_.tokens * keys * shape.kv_heads * shape.head_dim * size_of(graph_.dtype);
    }
    return kSecondsPerNode + moving(as_real(bytes), kDecodingTrafficShare);
  }

  double bytes_in(const std::vector<Value>& values) const {
    int64_t bytes = 0;
    for (const Value value : values) {
      if (!value) continue;
      const ValueType& type = graph_.type(value);
      bytes += type.rows(sizes_) * type.cols * size_of(type.dtype);
    }
    return as_real(bytes);
  }

 private:
  double seconds_for_rows(const Node& node) const {
    const double traffic = bytes_in(node.inputs) + bytes_in(node.outputs);
    if (const auto* attention = node.as<ops::Attention>())
      return attending(node, attention->spec()) + moving(traffic, kAttentionTrafficShare);
    if (const int products = node.op->products(node); products > 0)
      return multiplying(node, products, traffic);
    const bool is_delta = node.as<ops::DeltaRule>() != nullptr;
    return moving(traffic, is_delta ? kDeltaTrafficShare : kTrafficShare);
  }

  double moving(double bytes, double share) const {
    return bytes / (share * card_.memory_gbps * 1e9);
  }
  double computing(double multiplications, double share) const {
    return 2 * multiplications / (share * card_.tflops * 1e12);
  }

  // Small, but for those of experts.
  double adapter_bytes(const Node& node) const {
    int64_t elements = 0;
    for (const std::vector<WeightId>& ids : {node.op->weights(), node.op->trains()}) {
      for (const WeightId id : ids) {
        if (id != kNoWeight && graph_.weights[id].trainable)
          elements += graph_.weights[id].elements();
      }
    }
    return as_real(elements * size_of(DType::F32));
  }

  // A matrix is unpacked into 16 bits, and then multiplied. An expert's is unpacked on the way.
  double multiplying(const Node& node, int products, double traffic) const {
    const auto* linear = node.as<ops::Linear>();
    double share = linear != nullptr && linear->projections().uses_fp8(sizing_) ? kFp8ProductShare
                                                                                : kProductShare;
    double multiplications = 0;
    double packed = 0;
    double unpacked = 0;
    for (const WeightId id : node.op->weights()) {
      if (id == kNoWeight) continue;
      const Weight& weight = graph_.weights[id];
      if (weight.role != WeightRole::Matrix && weight.role != WeightRole::Table) continue;
      if (weight.of_expert) share = kExpertShare;
      const double rows = weight.of_expert
                              ? as_real(sizes_.tokens) * weight.of_expert->share_of_tokens
                              : as_real(graph_.type(node.inputs[0]).rows(sizes_));
      multiplications += rows * as_real(weight.elements());
      packed += as_real(packed_bytes(weight.layout));
      if (!weight.of_expert) unpacked += 2 * as_real(weight.elements());
    }
    // It is then among the inputs.
    if (linear != nullptr && node.has_input(ops::Linear::kUnpacked)) packed = unpacked = 0;
    const double product =
        std::max(computing(multiplications, share), moving(unpacked + traffic, kTrafficShare));
    return kSecondsPerNode + moving(packed + unpacked, kTrafficShare) + products * product;
  }

  double attending(const Node& node, const ops::AttentionSpec& spec) const {
    const AttentionShape& shape = spec.shape;
    const double length =
        as_real(spec.key_axis == Axis::SourceTokens ? sizes_.longest_source : sizes_.longest);
    const double reach = shape.window > 0 ? std::min(length, as_real(shape.window)) : length;
    const double keys = (reach - reach * reach / (2 * length)) * (shape.causal ? 1 : 2);
    const double products = node.phase == Phase::Backward ? 5 : 2;
    const AttentionMethod method = attention_method(sizing_.target, shape);
    return computing(
        products * keys * as_real(sizes_.count(spec.query_axis) * shape.heads * shape.head_dim),
        method == AttentionMethod::Cudnn ? kCudnnShare
        : method == AttentionMethod::Own ? kOwnAttentionShare
                                         : kTiledAttentionShare);
  }

  const Graph& graph_;
  const Sizing& sizing_;
  Bucket sizes_;
  const Card& card_;
};

double bytes_per_s_on(const Card& card, bool crosses_nodes) {
  return card.has_nvlink && !crosses_nodes ? kNvlinkBytesPerS : kPcieOrNetworkBytesPerS;
}

RunTime time_of_nodes(const Plan& plan, std::string_view program, const Bucket& sizes,
                      const Card& card, double (Timer::*seconds_of)(const Node&) const) {
  const ProgramSpec& spec = plan.request.program(program);
  const Program& compiled = plan.programs->table[&spec - plan.request.programs.data()];
  const int members = compiled.graph.team_size;
  const Timer timer(compiled, part_of(sizes, members), card);
  RunTime time;
  Value gathered;
  // A gather hides behind the longest stretch of the unit before in which no team talks.
  double stretch_began = 0;  // in seconds of compute
  double longest_stretch = 0;
  const auto end_stretch = [&] {
    const double began = std::exchange(stretch_began, time.compute_seconds);
    longest_stretch = std::max(longest_stretch, time.compute_seconds - began);
  };
  for (const Node& node : compiled.graph.nodes) {
    if (node.unit && node.unit != gathered && plan.shard_ranks() > 1) {
      const ShardLayout& shards = plan.programs->shards;
      const Unit& unit = shards.units[unit_read_by(node, shards)];
      end_stretch();
      const double hidden = std::exchange(longest_stretch, 0);
      time.waiting_seconds +=
          std::max(0.0, as_real(unit.bytes) / link_bytes_per_s(plan, card) - hidden);
      time.gathered_bytes += unit.bytes;
      for (const WeightId id : unit.weights) {
        const Weight& weight = plan.model->weights[id];
        if (weight.of_expert) time.expert_bytes += packed_bytes(weight.layout);
      }
      gathered = node.unit;
    }
    time.compute_seconds += (timer.*seconds_of)(node);
    if (ops::talks_to_team(node)) end_stretch();
    if (node.as<ops::Exchange>() != nullptr) {
      time.compute_seconds += timer.bytes_in(node.outputs) * (members - 1) / members /
                              bytes_per_s_on(card, plan.request.teams_cross_nodes());
      stretch_began = time.compute_seconds;
    }
  }
  return time;
}

}  // namespace

double link_bytes_per_s(const Plan& plan, const Card& card) {
  return bytes_per_s_on(card, plan.shard_ranks() > plan.request.ranks_per_node);
}

RunTime time_to_run(const Plan& plan, std::string_view program, const Bucket& sizes,
                    const Card& card) {
  return time_of_nodes(plan, program, sizes, card, &Timer::seconds_of);
}

RunTime time_to_decode(const Plan& plan, std::string_view program, const Bucket& sizes,
                       const Card& card) {
  return time_of_nodes(plan, program, sizes, card, &Timer::seconds_in_decoding);
}

double seconds_to_update(const Plan& plan, const Card& card) {
  const double count = as_real(plan.parameters.count);
  const double bytes =
      kUpdateBytesPerParameter * count / (plan.optimizer_is_split ? plan.shard_ranks() : 1);
  const double updating = plan.optimizer_on_host ? bytes / 2 / kPcieOrNetworkBytesPerS
                                                 : bytes / (kTrafficShare * card.memory_gbps * 1e9);
  return updating +
         (plan.optimizer_is_split ? count * sizeof(float) / link_bytes_per_s(plan, card) : 0);
}

}  // namespace shardtune
