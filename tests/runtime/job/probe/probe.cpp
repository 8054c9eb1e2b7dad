// A job that does one named thing, good or bad, for the tests to watch from outside.
//   job_probe SCENARIO OUTPUT_DIR HANG_TIMEOUT

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <thread>

#include "core/error.h"
#include "parallel/link_watch.h"
#include "runtime/job/job.h"

namespace shardtune {
namespace {

using namespace std::chrono_literals;

void work_for(std::chrono::seconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

// Ranks drift many steps apart between their meetings, as hosts do that run ahead of their GPUs.
int take_steps(Job& job) {
  job.enter("training");
  int64_t step = 0;
  while (!job.should_stop()) {
    std::this_thread::sleep_for(1ms * job.world().rank());
    if (++step % 50 == 0) job.world().barrier();
    job.report({.step = step, .total_steps = 1000000, .loss = 1.5, .tokens_per_s = 100});
    if (step == 100 && job.world().is_root()) std::fputs("stepping\n", stderr);
  }
  fmt::print("stopped after step {}\n", step);
  return kExitStopped;
}

const std::map<std::string, void (*)(Job&, int rank)> kScenarios = {
    {"finish", [](Job&, int) {}},
    {"all-refuse", [](Job&, int) { refuse("the input is bad"); }},
    {"root-refuses",
     [](Job& job, int) { job.on_root([]() -> std::string { refuse("no model"); }); }},
    {"one-refuses",
     [](Job&, int rank) {
       if (rank == 1) refuse("its file is bad");
     }},
    {"one-fails",
     [](Job&, int rank) {
       if (rank == 1) fail("its disk broke");
     }},
    {"one-sticks",
     [](Job&, int rank) {
       while (rank == 1) ::pause();
     }},
    {"one-loses-its-link",
     [](Job&, int rank) {
       const LinkWatch watch([rank] { return rank == 1 ? "the cable is out" : ""; });
       for (;;) ::pause();
     }},
    {"one-is-slow",
     [](Job&, int rank) {
       if (rank == 1) work_for(4s);
     }},
    {"one-spins-on-a-gpu",
     [](Job& job, int rank) {
       job.note_gpu_in_use();
       if (rank == 1) work_for(1000s);
     }},
    {"options-differ",
     [](Job& job, int rank) {
       job.require_same("options", fmt::format("r: 8\nseed: {}\n", rank / 2));
     }},
    {"never-stop",
     [](Job& job, int) {
       job.should_stop();
       std::fputs("stepping\n", stderr);
       for (;;) ::pause();
     }},
    {"load-for-ever",
     [](Job&, int) {
       std::fputs("loading\n", stderr);
       for (;;) ::pause();
     }},
};

}  // namespace
}  // namespace shardtune

int main(int argc, char** argv) {
  using namespace shardtune;
  return Job::run(OnStop::Save, [&](Job& job) {
    if (argc != 4) refuse("usage: job_probe SCENARIO OUTPUT_DIR HANG_TIMEOUT");
    job.claim_output(argv[2]);
    job.enter("loading the model");
    job.set_hang_timeout(std::stod(argv[3]));
    if (std::string_view(argv[1]) == "step") return take_steps(job);
    kScenarios.at(argv[1])(job, job.world().rank());
    job.world().barrier();
    return kExitDone;
  });
}
