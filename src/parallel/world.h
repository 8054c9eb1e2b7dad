#pragma once
// The processes of a job, and messages between their hosts. Every rank must make the same
// collective calls in the same order.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"

namespace shardtune {

template <typename T>
concept Message = !std::is_convertible_v<T, std::string_view>;

class World {
 public:
  // One process, with no MPI.
  World();
  // Joins the job that a launcher started, or is one process if none did. Refuses a launch whose
  // processes cannot reach each other.
  static World join();
  World(World&&) noexcept;
  World& operator=(World&&) noexcept;
  ~World();

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }
  int local_rank() const;
  int local_size() const;
  // The fewest ranks that any node has.
  int smallest_node() const;
  // The ranks of this node, in order. SHARDTUNE_RANKS_PER_NODE cuts each host into smaller nodes.
  const std::vector<int>& node_ranks() const;
  // The name of the host that a rank runs on.
  const std::string& host_of(int rank) const;

  void barrier() const;
  // Returns rank `root`'s bytes.
  std::string broadcast(std::string_view bytes, int root = 0) const;
  // Returns every rank's bytes, in rank order.
  std::vector<std::string> all_gather(std::string_view bytes) const;
  // The same for any value that core/bytes.h can write.
  template <Message T>
  T broadcast(const T& value, int root = 0) const {
    return from_bytes<T>(broadcast(rank() == root ? to_bytes(value) : "", root));
  }
  template <Message T>
  std::vector<T> all_gather(const T& value) const {
    std::vector<T> all;
    for (const std::string& bytes : all_gather(to_bytes(value)))
      all.push_back(from_bytes<T>(bytes));
    return all;
  }
  int64_t min(int64_t value) const;
  int64_t max(int64_t value) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
