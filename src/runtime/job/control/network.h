#pragma once
// TCP connections from every rank to rank 0, on a thread of their own, so that they still work
// when MPI or NCCL is stuck. Each side proves itself with its half of a random token, and a
// connection that does not is closed unheard.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/job/control/message.h"

namespace shardtune::control {

// What a rank needs to reach rank 0. It is a secret, and travels only through MPI.
struct Invitation {
  std::string token;
  uint16_t port = 0;
  std::vector<std::string> addresses;  // to try in order

  std::string encode() const;
  static Invitation decode(const std::string& text);
};

class Network {
 public:
  static constexpr std::chrono::milliseconds kTick{50};

  // All are called on the network's thread, one at a time.
  struct Handlers {
    std::function<void(int rank, const Message&)> on_message;
    std::function<void(int rank)> on_lost;
    std::function<void()> on_tick;
  };

  Network(int rank, int size);
  ~Network();

  // On rank 0. A job on one host listens on loopback alone.
  Invitation listen(bool one_host);
  // On the other ranks. Throws if no address answers as rank 0.
  void connect(const Invitation& invitation);
  void start(Handlers handlers);

  // Safe from any thread. Rank 0 reaches every rank, itself included; the others reach rank 0.
  void send(int rank, Message message);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune::control
