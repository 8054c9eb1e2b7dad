#pragma once
// One rank's weights on its device: whole units or its part of each, and the trainable ones.

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "parallel/communicator.h"
#include "parallel/shards.h"
#include "plan/plan.h"

namespace shardtune {

class WeightMemory {
 public:
  // Collective. With a simulated link, this one process plays rank 0 of the plan's world.
  WeightMemory(Backend& backend, const World& world, const Plan& plan,
               double simulated_bytes_per_s);

  const ShardLayout& shards() const { return shards_; }
  // The ranks that sharded units are cut among.
  Communicator& shard_group() const { return node_ ? *node_ : *job_; }
  // Whether this rank holds only a part of the unit.
  bool holds_part(int unit) const { return shards_.units[unit].sharded && !simulated_; }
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
    job_->all_reduce(gradients() + offset, count);
  }
  int64_t gathers() const { return gathers_; }

 private:
  Backend& backend_;
  const std::vector<Weight>& weights_;
  const ShardLayout& shards_;
  bool simulated_;
  std::unique_ptr<Communicator> job_;
  std::unique_ptr<Communicator> node_;
  std::vector<int64_t> unit_offsets_;
  std::vector<int64_t> parameter_offsets_;  // by weight
  int64_t parameter_count_;
  Memory frozen_;
  Memory parameters_;
  Memory gradients_;
  int64_t gathers_ = 0;
};

}  // namespace shardtune
