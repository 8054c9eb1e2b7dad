#include "runtime/engine/executor.h"

#include <algorithm>

#include "core/log.h"
#include "parallel/gpu_progress.h"
#include "parallel/stalls.h"

namespace shardtune {

Executor::Executor(Resources& resources, const Program& program, bool training)
    : resources_(resources),
      program_(program),
      training_(training),
      lasting_(resources.backend.allocate(program.lasting_bytes, Space::Device)),
      fork_(resources.backend.make_event()),
      ticket_lanes_(program.graph.tickets) {
  for (int ticket = 0; ticket < program.graph.tickets; ++ticket)
    tickets_.push_back(resources.backend.make_event());
}

void Executor::prepare(const Bucket& bucket) {
  bucket_ = bucket;
  for (index_ = 0; index_ < program_.graph.nodes.size(); ++index_) node().op->prepare(*this);
}

void Executor::set_up() {
  for (index_ = 0; index_ < program_.graph.nodes.size(); ++index_) {
    if (node().sets_up) node().op->run(*this);
  }
}

void Executor::write_inputs(const MicroBatch& batch, const Bucket& bucket, std::byte* to) {
  for (const Input& input : program_.graph.inputs) {
    const ValueType& type = program_.graph.type(input.value);
    const int64_t count = type.rows(bucket) * type.cols;
    std::byte* start = to + program_.placements[input.value.id].buffer.offset;
    if (input.fill_integers) {
      const std::span values(reinterpret_cast<int32_t*>(start), count);
      std::ranges::fill(values, input.padding);
      if (bucket.tokens > 0) input.fill_integers(batch, values);
    } else {
      floats_.assign(count, 0);
      if (count > 0) input.fill_floats(batch, floats_);
      from_float(floats_.data(), count, type.dtype, start);
    }
  }
}

void Executor::run(const Bucket& bucket, bool last_micro_batch, bool continues) {
  bucket_ = bucket;
  continues_ = continues;
  const std::vector<Node>& nodes = program_.graph.nodes;
  constexpr int64_t kTokensThatTakeSeconds = 65536;
  const bool is_long = bucket.count(Axis::WholeTokens) >= kTokensThatTakeSeconds;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (is_long && index > 0 && nodes[index].block != nodes[index - 1].block)
      gpu_progress::mark(backend());
    if (last_micro_batch || !nodes[index].op->only_in_last_micro_batch()) run_node(index);
  }
}

std::map<std::string, double> Executor::run_timed(const Bucket& bucket, bool continues) {
  bucket_ = bucket;
  continues_ = continues;
  const std::vector<Node>& nodes = program_.graph.nodes;
  std::vector<std::unique_ptr<Event>> marks(nodes.size() + 1);
  for (std::unique_ptr<Event>& mark : marks) mark = backend().make_event();
  marks[0]->record();
  for (size_t index = 0; index < nodes.size(); ++index) {
    run_node(index);
    marks[index + 1]->record();
  }
  backend().synchronize();

  std::map<std::string, double> seconds;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Op& op = *nodes[index].op;
    const double taken = marks[index + 1]->seconds_since(*marks[index]);
    log::debug("node {} of block {}: {} took {:.1f} us", index, nodes[index].block, op.name(),
               taken * 1e6);
    if (op.aliasing() == Aliasing::None && !nodes[index].sets_up)
      seconds[std::string(op.name())] += taken;
  }
  return seconds;
}

void Executor::run_node(size_t index) {
  index_ = index;
  if (node().sets_up || (node().runs_once && continues_)) return;
  const Op& op = *node().op;
  const bool on_side_lane = op.lane() != Lane::Compute;
  if (on_side_lane) {
    fork_->record();
    backend().use_lane(op.lane());
    fork_->hold_lane();
  }
  // A stream may be empty: on a rank with no work, or an encoder's while decoding.
  if (node().inputs.empty() || input(0).rows > 0) op.run(*this);
  if (on_side_lane) {
    tickets_[node().ticket]->record();
    ticket_lanes_[node().ticket] = op.lane();
    backend().use_lane(Lane::Compute);
  } else if (node().ticket >= 0) {
    await(node().ticket);
  }
}

void Executor::await(int ticket) {
  const auto hold = [&] { tickets_[ticket]->hold_lane(); };
  if (training_ && ticket_lanes_[ticket] == Lane::Collective) return stalls::count(backend(), hold);
  hold();
}

Matrix Executor::matrix(Value value) const {
  if (!value) return {};
  const ValueType& type = program_.graph.type(value);
  const Placement& place = program_.placements[value.id];
  std::byte* arena = type.space == Space::Host ? resources_.host_arena : resources_.arena;
  if (type.is_lasting) arena = lasting_.get();
  return {arena + place.buffer.offset + place.first_col * size_of(type.dtype), type.dtype,
          type.rows(bucket_), type.cols, place.stride};
}

Workspace Executor::workspace() const {
  const Extent& extent = program_.workspaces[index_];
  return {resources_.arena + extent.offset, extent.bytes};
}

PackedMatrix Executor::weight(WeightId id) const {
  return resources_.weights.weight(id, matrix(node().unit).as<std::byte>());
}

float* Executor::loss_sum() const {
  return node().is_repeated && team().member() > 0 ? resources_.team->uncounted_loss()
                                                   : resources_.weights.loss_sum();
}

void Executor::note(const std::string& line) {
  if (resources_.notes.insert(line).second) log::info("{}", line);
}

}  // namespace shardtune
