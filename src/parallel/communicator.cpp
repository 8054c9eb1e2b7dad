#include "parallel/communicator.h"

#include <chrono>
#include <numeric>
#include <thread>

#include "core/error.h"
#include "parallel/gpu.h"
#include "parallel/mpi.h"

namespace shardtune {
namespace {

bool is_gpu(const Backend& backend) { return backend.target().kind == DeviceKind::Cuda; }

// Rank 0 of a ring whose other members do not exist. A ring of one is a real communicator.
class LoneCommunicator final : public Communicator {
 public:
  LoneCommunicator(int size, double bytes_per_s, Backend& backend)
      : size_(size), bytes_per_s_(bytes_per_s), backend_(backend) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }

  // Every part is written, as by a real gather, so that it costs the same memory traffic.
  void all_gather(const void* part, void* whole, int64_t part_bytes) override {
    for (int member = 0; member < size_; ++member) {
      copy(static_cast<std::byte*>(whole) + member * part_bytes, part, part_bytes);
    }
    carry((size_ - 1) * part_bytes);
  }

  void scatter(const void* whole, void* part, int64_t part_bytes, int root) override {
    if (whole != nullptr) copy(part, whole, part_bytes);
    carry(root == 0 ? (size_ - 1) * part_bytes : part_bytes);
  }

  void all_reduce(float* /*values*/, int64_t count) override {
    carry(2 * count * int64_t{sizeof(float)} * (size_ - 1) / size_);
  }

 private:
  void copy(void* to, const void* from, int64_t bytes) {
    if (to != from && bytes > 0) backend_.copy(to, from, bytes);
  }

  // Takes as long as the link would to carry `bytes`.
  void carry(int64_t bytes) {
    if (bytes == 0) return;
    const auto delay = std::chrono::ceil<std::chrono::nanoseconds>(
        std::chrono::duration<double>(static_cast<double>(bytes) / bytes_per_s_));
    if (is_gpu(backend_)) {
      delay_gpu_lane(backend_, delay);
    } else {
      std::this_thread::sleep_for(delay);
    }
  }

  int size_;
  double bytes_per_s_;
  Backend& backend_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(const World& world, Members members,
                                                Backend& backend) {
  std::vector<int> ranks = world.node_ranks();
  int own_index = world.local_rank();
  if (members == Members::Job) {
    ranks.resize(world.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    own_index = world.rank();
  }
  // Connecting takes the whole job, so a rank alone on its node joins in unless all are alone.
  if (world.max(std::ssize(ranks)) == 1) return std::make_unique<LoneCommunicator>(1, 0, backend);
  if (is_gpu(backend)) return make_nccl_communicator(world, ranks, own_index, backend);
  return mpi::make_communicator(std::move(ranks), own_index);
}

std::unique_ptr<Communicator> make_simulated_communicator(int size, double bytes_per_s,
                                                          Backend& backend) {
  ST_ASSERT(size >= 1 && bytes_per_s > 0);
  return std::make_unique<LoneCommunicator>(size, bytes_per_s, backend);
}

}  // namespace shardtune
