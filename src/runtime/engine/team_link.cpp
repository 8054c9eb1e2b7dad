#include "runtime/engine/team_link.h"

#include "parallel/stalls.h"

namespace shardtune {

TeamLink::TeamLink(Backend& backend, std::unique_ptr<Communicator> members)
    : backend_(backend),
      members_(std::move(members)),
      handover_(backend.make_event()),
      uncounted_loss_(backend.allocate(sizeof(float), Space::Device)) {
  backend.fill(uncounted_loss_.get(), 0, sizeof(float));
}

void TeamLink::all_gather(const void* part, void* whole, int64_t part_bytes) {
  on_collective_lane([&] { members_->all_gather(part, whole, part_bytes); });
}

void TeamLink::all_to_all(const void* from, void* to, int64_t part_bytes) {
  on_collective_lane([&] { members_->all_to_all(from, to, part_bytes); });
}

void TeamLink::all_reduce(float* values, int64_t count) {
  on_collective_lane([&] { members_->all_reduce(values, count); });
}

void TeamLink::on_collective_lane(const std::function<void()>& collective) {
  const auto go_on_in = [&](Lane lane) {
    handover_->record();
    backend_.use_lane(lane);
    handover_->hold_lane();
  };
  stalls::count(backend_, [&] {
    go_on_in(Lane::Collective);
    collective();
    go_on_in(Lane::Compute);
  });
}

}  // namespace shardtune
