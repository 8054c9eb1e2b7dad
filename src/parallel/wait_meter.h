#pragma once
// Whether this process is inside a collective, and for how long it has been.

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
