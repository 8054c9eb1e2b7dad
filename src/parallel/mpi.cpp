#include "parallel/mpi.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "core/math.h"
#include "parallel/communicator.h"
#include "parallel/wait_meter.h"

namespace shardtune::mpi {
namespace {

// Messages that are under way together. Between two ranks they match in the order of posting.
class Exchange {
 public:
  void send(const void* from, int64_t bytes, int rank) {
    for (int64_t done = 0; done < bytes; done += kLongestMessage) {
      check(MPI_Isend(static_cast<const char*>(from) + done, piece(bytes - done), MPI_BYTE, rank,
                      kTag, MPI_COMM_WORLD, &requests_.emplace_back()));
    }
  }
  void receive(void* to, int64_t bytes, int rank) {
    for (int64_t done = 0; done < bytes; done += kLongestMessage) {
      check(MPI_Irecv(static_cast<char*>(to) + done, piece(bytes - done), MPI_BYTE, rank, kTag,
                      MPI_COMM_WORLD, &requests_.emplace_back()));
    }
  }
  void finish() {
    wait(requests_);
    requests_.clear();
  }

 private:
  static constexpr int kTag = 0x5354;
  static int piece(int64_t left) { return static_cast<int>(std::min(left, kLongestMessage)); }
  std::vector<MPI_Request> requests_;
};

void copy_unless_in_place(void* to, const void* from, int64_t bytes) {
  if (to != from && bytes > 0) std::memcpy(to, from, bytes);
}

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(std::vector<int> members, int own_index)
      : members_(std::move(members)), own_(own_index) {}

  int rank() const override { return own_; }
  int size() const override { return static_cast<int>(members_.size()); }

  void all_gather(const void* part, void* whole, int64_t part_bytes) override {
    auto* parts = static_cast<char*>(whole);
    for (int step = 1; step < size(); ++step) {
      const int peer = (own_ + step) % size();
      exchange_.receive(parts + peer * part_bytes, part_bytes, members_[peer]);
      exchange_.send(part, part_bytes, members_[peer]);
    }
    copy_unless_in_place(parts + own_ * part_bytes, part, part_bytes);
    exchange_.finish();
  }

  void scatter(const void* whole, void* part, int64_t part_bytes, int root) override {
    const auto* parts = static_cast<const char*>(whole);
    if (own_ == root) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != root) exchange_.send(parts + peer * part_bytes, part_bytes, members_[peer]);
      }
      copy_unless_in_place(part, parts + root * part_bytes, part_bytes);
    } else {
      exchange_.receive(part, part_bytes, members_[root]);
    }
    exchange_.finish();
  }

  void all_to_all(const void* from, void* to, int64_t part_bytes) override {
    for (int peer = 0; peer < size(); ++peer) {
      exchange_.receive(static_cast<char*>(to) + peer * part_bytes, part_bytes, members_[peer]);
      exchange_.send(static_cast<const char*>(from) + peer * part_bytes, part_bytes,
                     members_[peer]);
    }
    exchange_.finish();
  }

  // MPI_Allreduce may add in any order. Here each member sums one slice, in the order of ranks.
  void all_reduce(float* values, int64_t count) override {
    for (int64_t done = 0; done < count; done += kFloatsPerRound) {
      reduce_round({values + done, static_cast<size_t>(std::min(count - done, kFloatsPerRound))});
    }
  }

 private:
  static constexpr int64_t kFloatsPerRound = kMiB;

  void reduce_round(std::span<float> values) {
    const auto slice_of = [&](size_t member) {
      const size_t begin = values.size() * member / members_.size();
      return values.subspan(begin, values.size() * (member + 1) / members_.size() - begin);
    };
    const auto bytes_of = [](std::span<float> floats) {
      return static_cast<int64_t>(floats.size_bytes());
    };
    const std::span<float> own = slice_of(own_);
    terms_.resize(own.size() * members_.size());
    for (int peer = 0; peer < size(); ++peer) {
      exchange_.receive(terms_.data() + peer * own.size(), bytes_of(own), members_[peer]);
      exchange_.send(slice_of(peer).data(), bytes_of(slice_of(peer)), members_[peer]);
    }
    exchange_.finish();

    std::copy_n(terms_.begin(), own.size(), own.begin());
    for (size_t peer = 1; peer < members_.size(); ++peer) {
      for (size_t i = 0; i < own.size(); ++i) own[i] += terms_[peer * own.size() + i];
    }

    for (int peer = 0; peer < size(); ++peer) {
      if (peer == own_) continue;
      exchange_.receive(slice_of(peer).data(), bytes_of(slice_of(peer)), members_[peer]);
      exchange_.send(own.data(), bytes_of(own), members_[peer]);
    }
    exchange_.finish();
  }

  std::vector<int> members_;
  int own_;
  Exchange exchange_;
  std::vector<float> terms_;
};

}  // namespace

void check(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail("MPI failed: {}", text.data());
}

void wait(std::span<MPI_Request> requests) {
  using Clock = std::chrono::steady_clock;
  using namespace std::chrono_literals;
  wait_meter::begin();
  const Clock::time_point start = Clock::now();
  int result = MPI_SUCCESS;
  for (int done = 0;;) {
    result =
        MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0 || result != MPI_SUCCESS) break;
    // Naps of a small share of the wait so far add no more than that share to it.
    const Clock::duration waited = Clock::now() - start;
    if (waited > 100us) std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 1ms));
  }
  wait_meter::end();
  check(result);
}

std::unique_ptr<Communicator> make_communicator(std::vector<int> members, int own_index) {
  return std::make_unique<MpiCommunicator>(std::move(members), own_index);
}

}  // namespace shardtune::mpi
