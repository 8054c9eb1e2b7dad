#pragma once
// The time that this process spends in collectives. A rank that waits less than the rest is the
// one that they are waiting for.

namespace shardtune::wait_meter {

// Both are safe from any thread, and may nest.
void begin();
void end();

struct Reading {
  bool waiting = false;
  double seconds = 0;  // so far, the present wait included
};
Reading read();

}  // namespace shardtune::wait_meter
