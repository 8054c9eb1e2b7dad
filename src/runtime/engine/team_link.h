#pragma once
// A team's communicator, as ops use it.

#include <functional>
#include <memory>

#include "graph/op.h"
#include "parallel/communicator.h"

namespace shardtune {

// Its collectives join the others on their lane, so that all ranks run all of them in one order:
// two of NCCL's communicators that run side by side can wait for each other forever.
class TeamLink final : public Team {
 public:
  TeamLink(Backend& backend, std::unique_ptr<Communicator> members);

  int member() const override { return members_->rank(); }
  int size() const override { return members_->size(); }
  void all_gather(const void* part, void* whole, int64_t part_bytes) override;
  void all_to_all(const void* from, void* to, int64_t part_bytes) override;
  void all_reduce(float* values, int64_t count) override;

  // Where the members after the first add a loss that they only repeat.
  float* uncounted_loss() const { return reinterpret_cast<float*>(uncounted_loss_.get()); }

 private:
  void on_collective_lane(const std::function<void()>& collective);

  Backend& backend_;
  std::unique_ptr<Communicator> members_;
  std::unique_ptr<Event> handover_;
  Memory uncounted_loss_;
};

}  // namespace shardtune
