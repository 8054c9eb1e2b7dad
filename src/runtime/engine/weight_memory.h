#pragma once
// One rank's weights on its device: whole units or its part of each, and the trainable ones.

#include <vector>

#include "backend/backend.h"
#include "parallel/shards.h"
#include "plan/plan.h"
#include "runtime/engine/links.h"

namespace shardtune {

class WeightMemory {
 public:
  WeightMemory(Backend& backend, Links links, const Plan& plan);

  const ShardLayout& shards() const { return shards_; }
  // The ranks that sharded units are cut among.
  Communicator& shard_group() const { return shard_group_; }
  // Whether this rank holds only a part of the unit.
  bool holds_part(int unit) const { return shards_.units[unit].sharded && !links_.are_simulated; }
  std::byte* unit_data(int unit) const { return frozen_.get() + unit_offsets_[unit]; }

  // `gathered` is the weight's unit, if that is sharded.
  PackedMatrix weight(WeightId id, const std::byte* gathered) const;
  // Null for a frozen weight.
  float* parameter(WeightId id) const;
  float* gradient(WeightId id) const;

  float* parameters() const { return reinterpret_cast<float*>(parameters_.get()); }
  float* gradients() const { return reinterpret_cast<float*>(gradients_.get()); }
  float* loss_sum() const { return gradients_ ? gradients() + parameter_count_ : nullptr; }

  void gather(int unit, void* whole);
  void reduce_gradients(int64_t offset, int64_t count) {
    links_.job->all_reduce(gradients() + offset, count);
  }
  void gather_parameters(int64_t offset, int64_t part_count);
  int64_t gathers() const { return gathers_; }
  // What a simulated rank holds in place of the others.
  int64_t stand_in_bytes() const { return stand_in_bytes_; }

 private:
  Backend& backend_;
  const std::vector<Weight>& weights_;
  const ShardLayout& shards_;
  Links links_;
  Communicator& shard_group_;
  std::vector<int64_t> unit_offsets_;
  std::vector<int64_t> parameter_offsets_;  // by weight
  int64_t parameter_count_;
  Memory frozen_;
  Memory parameters_;
  Memory gradients_;
  int64_t gathers_ = 0;
  int64_t stand_in_bytes_ = 0;
};

}  // namespace shardtune
