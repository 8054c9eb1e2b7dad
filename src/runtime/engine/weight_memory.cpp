#include "runtime/engine/weight_memory.h"

#include "core/error.h"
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

WeightMemory::WeightMemory(Backend& backend, const World& world, const Plan& plan,
                           double simulated_bytes_per_s)
    : backend_(backend),
      weights_(plan.model->weights),
      shards_(plan.programs->shards),
      simulated_(simulated_bytes_per_s > 0),
      parameter_offsets_(weights_.size()),
      parameter_count_(plan.parameters.count) {
  const PlanRequest& request = plan.request;
  ST_ASSERT(simulated_ || request.world_size == world.size());
  const auto connect = [&](Members members, int size) {
    return simulated_ ? make_simulated_communicator(size, simulated_bytes_per_s, backend)
                      : make_communicator(world, members, backend);
  };
  job_ = connect(Members::Job, request.world_size);
  if (plan.sharding == Sharding::Node) node_ = connect(Members::Node, request.ranks_per_node);

  int64_t frozen_bytes = 0;
  for (int index = 0; index < std::ssize(shards_.units); ++index) {
    const Unit& unit = shards_.units[index];
    unit_offsets_.push_back(frozen_bytes);
    frozen_bytes += holds_part(index) ? unit.part_bytes(shard_group().size()) : unit.bytes;
  }
  frozen_ = backend.allocate(frozen_bytes, Space::Device);

  for (const ParameterLayout::Slot& slot : plan.parameters.slots)
    parameter_offsets_[slot.weight] = slot.offset;
  parameters_ = allocate_zeros(backend, parameter_count_);
  if (request.trains()) gradients_ = allocate_zeros(backend, parameter_count_ + 1);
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
  if (simulated_) backend_.copy(whole, unit_data(unit), shards_.units[unit].bytes);
}

}  // namespace shardtune
