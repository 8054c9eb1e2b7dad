#pragma once
// Queues a program's nodes on the back end.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/program.h"
#include "runtime/engine/team_link.h"
#include "runtime/engine/weight_memory.h"

namespace shardtune {

// What all of a rank's programs run in.
struct Resources {
  Backend& backend;
  WeightMemory& weights;
  std::byte* arena = nullptr;
  std::byte* host_arena = nullptr;
  const StepState* step_state = nullptr;
  TeamLink* team = nullptr;  // if sequences are split
  std::set<std::string> notes;
};

class Executor final : private Context {
 public:
  Executor(Resources& resources, const Program& program, bool training);

  const Program& program() const { return program_; }
  // Lets each op start its slow set-up.
  void prepare(const Bucket& bucket);
  // Makes the lasting values, once the weights are loaded.
  void set_up();
  // Writes the bytes that lead the arena, on the host.
  void write_inputs(const MicroBatch& batch, const Bucket& bucket, std::byte* to);
  // `continues` is as in Decoding.
  void run(const Bucket& bucket, bool last_micro_batch, bool continues);
  // run(), with the seconds that the compute lane spends on each class of op. Waits for them.
  std::map<std::string, double> run_timed(const Bucket& bucket, bool continues);
  // Where a value lies, in the latest bucket.
  Matrix matrix(Value value) const;

 private:
  void run_node(size_t index);
  void await(int ticket);
  Matrix matrix_at(const std::vector<Value>& values, int index) const {
    return index < std::ssize(values) ? matrix(values[index]) : Matrix{};
  }
  const Node& node() const { return program_.graph.nodes[index_]; }

  Backend& backend() override { return resources_.backend; }
  const Sizing& sizing() const override { return program_.sizing; }
  const Bucket& bucket() const override { return bucket_; }
  bool training() const override { return training_; }
  Matrix input(int index) const override { return matrix_at(node().inputs, index); }
  Matrix output(int index) const override { return matrix_at(node().outputs, index); }
  Workspace workspace() const override;
  PackedMatrix weight(WeightId id) const override;
  float* gradient(WeightId id) const override { return resources_.weights.gradient(id); }
  const StepState* step_state() const override { return resources_.step_state; }
  float* loss_sum() const override;
  void note(const std::string& line) override;
  Team& team() const override { return *resources_.team; }
  void gather_unit(int unit, void* whole) override { resources_.weights.gather(unit, whole); }
  void reduce_gradients(int64_t offset, int64_t count) override {
    resources_.weights.reduce_gradients(offset, count);
  }

  Resources& resources_;
  const Program& program_;
  bool training_;
  Memory lasting_;
  std::unique_ptr<Event> fork_;
  std::vector<std::unique_ptr<Event>> tickets_;
  std::vector<Lane> ticket_lanes_;
  std::vector<float> floats_;
  Bucket bucket_;
  bool continues_ = false;
  size_t index_ = 0;
};

}  // namespace shardtune
