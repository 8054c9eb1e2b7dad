#include "runtime/engine/measure.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {
namespace {

bool on_gpu(const Backend& backend) { return backend.target().kind == DeviceKind::Cuda; }

// Seconds for each call of `work`. A first call warms up, and a second says how many to time.
double time_on_all(const World& world, Backend& backend, const std::function<void()>& work) {
  const auto nanoseconds_for = [&](int64_t calls) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int64_t call = 0; call < calls; ++call) work();
    backend.synchronize();
    return world.max(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
  };
  nanoseconds_for(1);
  const int64_t calls = std::clamp<int64_t>(250'000'000 / (nanoseconds_for(1) + 1), 1, 1000);
  return static_cast<double>(nanoseconds_for(calls)) * 1e-9 / static_cast<double>(calls);
}

// On a GPU, the parts make about one packed block of a 7B model.
int64_t part_bytes_among(int members, const Backend& backend) {
  return round_up((on_gpu(backend) ? 128 : 16) * kMiB / members, 256);
}

uint8_t mark_of(int member) { return static_cast<uint8_t>(member % 255 + 1); }

void check_marks(Communicator& group, std::byte* whole, int64_t part_bytes, Backend& backend) {
  std::vector<uint8_t> marks(group.size());
  for (int member = 0; member < group.size(); ++member) {
    backend.copy(&marks[member], whole + (member + 1) * part_bytes - 1, 1);
  }
  backend.synchronize();
  for (int member = 0; member < group.size(); ++member) {
    if (marks[member] != mark_of(member)) fail("a collective lost the data of member {}", member);
  }
}

}  // namespace

LinkSpeed measure_links(const World& world, Members members, Backend& backend) {
  const auto group = make_communicator(world, members, backend);
  const int64_t part_bytes = part_bytes_among(group->size(), backend);
  const int64_t whole_bytes = part_bytes * group->size();
  const Memory whole = backend.allocate(whole_bytes, Space::Device);
  std::byte* part = whole.get() + group->rank() * part_bytes;

  backend.fill(whole.get(), 0, whole_bytes);
  backend.fill(part, mark_of(group->rank()), part_bytes);
  const double gather_seconds =
      time_on_all(world, backend, [&] { group->all_gather(part, whole.get(), part_bytes); });
  check_marks(*group, whole.get(), part_bytes, backend);

  backend.fill(whole.get(), 0, whole_bytes);
  const double sum_seconds = time_on_all(world, backend, [&] {
    group->all_reduce(reinterpret_cast<float*>(whole.get()), whole_bytes / 4);
  });
  const auto carried = static_cast<double>(whole_bytes - part_bytes);
  return {.gather_bytes_per_s = carried / gather_seconds,
          .sum_bytes_per_s = 2 * carried / sum_seconds};
}

double measure_exchange_bytes_per_s(const World& world, int team_size, Backend& backend) {
  const auto team = make_team_communicator(world, team_size, backend);
  const int64_t part_bytes = part_bytes_among(team_size, backend);
  const int64_t whole_bytes = part_bytes * team_size;
  const Memory sent = backend.allocate(2 * whole_bytes, Space::Device);
  std::byte* received = sent.get() + whole_bytes;
  backend.fill(sent.get(), mark_of(team->rank()), 2 * whole_bytes);
  const double seconds =
      time_on_all(world, backend, [&] { team->all_to_all(sent.get(), received, part_bytes); });
  check_marks(*team, received, part_bytes, backend);
  return static_cast<double>(whole_bytes - part_bytes) / seconds;
}

double measure_flop_per_s(const World& world, Backend& backend) {
  const DType dtype = backend.target().dtype;
  const int64_t side = on_gpu(backend) ? 8192 : 1024;
  const int64_t matrix_bytes = side * side * size_of(dtype);
  const int64_t workspace_bytes = linear_workspace_bytes(
      backend.target(),
      {.rows = side, .in_features = side, .out_features = side, .ready_to_multiply = true}, false);
  const Memory memory = backend.allocate(3 * matrix_bytes + workspace_bytes, Space::Device);
  const auto matrix = [&](int index) {
    return Matrix{memory.get() + index * matrix_bytes, dtype, side, side, side};
  };
  // Zeros would draw less power, and so run faster than real weights do.
  backend.fill_normal(matrix(0), 1, 0);
  backend.fill_normal(matrix(1), 1, 1);

  const LinearPart part{.weight = {{.rows = side, .cols = side, .dtype = dtype}, memory.get()}};
  const LinearArgs args{.parts = {&part, 1},
                        .in = matrix(1),
                        .out = matrix(2),
                        .workspace = {memory.get() + 3 * matrix_bytes, workspace_bytes}};
  return static_cast<double>(2 * side * side * side) /
         time_on_all(world, backend, [&] { backend.linear(args); });
}

}  // namespace shardtune
