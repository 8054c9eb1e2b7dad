#include "runtime/engine/weight_memory.h"

#include "core/error.h"
#include "parallel/stalls.h"
#include "plan/programs.h"

namespace shardtune {
namespace {

Memory allocate_zeros(Backend& backend, int64_t count) {
  const int64_t bytes = count * size_of(DType::F32);
  Memory memory = backend.allocate(bytes, Space::Device);
  if (bytes > 0) backend.fill(memory.get(), 0, bytes);
  return memory;
}

}  // namespace

WeightMemory::WeightMemory(Backend& backend, Links links, const Plan& plan)
    : backend_(backend),
      weights_(plan.model->weights),
      shards_(plan.programs->shards),
      links_(std::move(links)),
      shard_group_(plan.sharding == Sharding::Node && links_.node ? *links_.node : *links_.job),
      parameter_offsets_(weights_.size()),
      parameter_count_(plan.parameters.count) {
  ST_ASSERT(plan.request.world_size == links_.job->size());
  int64_t frozen_bytes = 0;
  for (int index = 0; index < std::ssize(shards_.units); ++index) {
    const Unit& unit = shards_.units[index];
    unit_offsets_.push_back(frozen_bytes);
    frozen_bytes += holds_part(index) ? unit.part_bytes(shard_group().size()) : unit.bytes;
  }
  frozen_ = backend.allocate(frozen_bytes, Space::Device);
  stand_in_bytes_ = frozen_bytes - shards_.bytes_per_rank(shard_group().size());

  for (const ParameterLayout::Slot& slot : plan.parameters.slots)
    parameter_offsets_[slot.weight] = slot.offset;
  parameters_ = allocate_zeros(backend, parameter_count_);
  if (plan.request.trains()) gradients_ = allocate_zeros(backend, parameter_count_ + 1);
}

PackedMatrix WeightMemory::weight(WeightId id, const std::byte* gathered) const {
  if (id == kNoWeight) return {};
  const PackedLayout& layout = weights_[id].layout;
  if (weights_[id].trainable) return {layout, reinterpret_cast<const std::byte*>(parameter(id))};
  const int unit = shards_.unit_of[id];
  const std::byte* whole = shards_.units[unit].sharded ? gathered : unit_data(unit);
  ST_ASSERT(whole != nullptr);
  return {layout, whole + shards_.offset_of[id]};
}

float* WeightMemory::parameter(WeightId id) const {
  return id != kNoWeight && weights_[id].trainable ? parameters() + parameter_offsets_[id]
                                                   : nullptr;
}

float* WeightMemory::gradient(WeightId id) const {
  return gradients_ && parameter(id) != nullptr ? gradients() + parameter_offsets_[id] : nullptr;
}

void WeightMemory::gather(int unit, void* whole) {
  ++gathers_;
  Communicator& group = shard_group();
  group.all_gather(unit_data(unit), whole, shards_.units[unit].part_bytes(group.size()));
  // Products run faster on junk than on real weights, which would flatter a simulation.
  if (links_.are_simulated) backend_.copy(whole, unit_data(unit), shards_.units[unit].bytes);
}

void WeightMemory::gather_parameters(int64_t offset, int64_t part_count) {
  Communicator& group = shard_group();
  // A simulation gathers junk, which the spent gradients can take.
  float* whole = (links_.are_simulated ? gradients() : parameters()) + offset;
  stalls::count(backend_, [&] {
    group.all_gather(parameters() + offset + group.rank() * part_count, whole,
                     part_count * size_of(DType::F32));
  });
}

}  // namespace shardtune
