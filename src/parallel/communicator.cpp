#include "parallel/communicator.h"

#include <chrono>
#include <numeric>
#include <thread>

#include "core/error.h"
#include "core/math.h"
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

  void all_to_all(const void* from, void* to, int64_t part_bytes) override {
    copy(to, from, size_ * part_bytes);
    carry((size_ - 1) * part_bytes);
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

std::unique_ptr<Communicator> connect(const World& world, std::vector<int> ranks, int own_index,
                                      Backend& backend) {
  // Connecting takes the whole job, so a rank alone on its node joins in unless all are alone.
  if (world.max(std::ssize(ranks)) == 1) return std::make_unique<LoneCommunicator>(1, 0, backend);
  if (is_gpu(backend)) return make_nccl_communicator(world, ranks, own_index, backend);
  return mpi::make_communicator(std::move(ranks), own_index);
}

std::unique_ptr<Communicator> connect_run(const World& world, int size, Backend& backend) {
  ST_ASSERT(world.size() % size == 0);
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), world.rank() / size * size);
  return connect(world, std::move(ranks), world.rank() % size, backend);
}

}  // namespace

std::unique_ptr<Communicator> make_communicator(const World& world, Members members,
                                                Backend& backend) {
  if (members == Members::Job) return connect_run(world, world.size(), backend);
  return connect(world, world.node_ranks(), world.local_rank(), backend);
}

std::unique_ptr<Communicator> make_team_communicator(const World& world, int size,
                                                     Backend& backend) {
  std::unique_ptr<Communicator> team = connect_run(world, size, backend);
  // NCCL connects each pair at its first message, which must not wait for a capture.
  const int64_t bytes = size * kMiB;
  const Memory room = backend.allocate(2 * bytes, Space::Device);
  backend.fill(room.get(), 0, bytes);
  team->all_to_all(room.get(), room.get() + bytes, kMiB);
  backend.synchronize();
  return team;
}

std::unique_ptr<Communicator> make_simulated_communicator(int size, double bytes_per_s,
                                                          Backend& backend) {
  ST_ASSERT(size >= 1 && bytes_per_s > 0);
  return std::make_unique<LoneCommunicator>(size, bytes_per_s, backend);
}

}  // namespace shardtune
