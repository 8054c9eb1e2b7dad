// Memory, queues, and the kernels that make weights.

#include <cstring>

#include "backend/cpu/host_memory.h"
#include "backend/kernel_test.h"
#include "quant/quantize.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

TEST_P(Kernel, NormalValuesDependOnKeyAndIndexAlone) {
  for (const int64_t cols : {8, 1096}) {
    check(
        std::to_string(cols) + " columns",
        [&](Rig& rig) {
          const Matrix values = rig.output("values", rig.blank("values", 37, cols));
          rig.launch([&] { rig.backend().fill_normal(values, 0.5F, uint64_t{77} << 40); });
        },
        [&](const Grids& /*inputs*/) {
          return Grids{{"values", Grid::normal(37, cols, 0.5, uint64_t{77} << 40)}};
        });
  }
}

struct QuantizeCase {
  const char* name;
  Quantization quantization;
  bool double_quant;
  int64_t rows;
  int64_t cols;
  DType source = DType::BF16;
};

Grid as_bytes(std::vector<std::byte>& bytes) {
  return Grid::read({bytes.data(), DType::U8, 1, std::ssize(bytes), std::ssize(bytes)});
}

Grid unpacked(const PackedLayout& layout, const std::vector<std::byte>& bytes) {
  std::vector<float> floats(layout.rows * layout.cols);
  unpack_rows({layout, bytes.data()}, 0, layout.rows, floats.data(), layout.cols);
  return Grid::read({floats.data(), DType::F32, layout.rows, layout.cols, layout.cols});
}

// What is wrong with the device's bytes, if anything.
std::string quantize_problem(Backend& backend, const QuantizeCase& one) {
  const PackedLayout layout =
      layout_for(one.quantization, one.double_quant, one.rows, one.cols, backend.target().dtype);
  std::vector<std::byte> source(one.rows * one.cols * size_of(one.source));
  Matrix values{source.data(), one.source, one.rows, one.cols, one.cols};
  Grid weights = normal("weights", one.rows, one.cols, 0.02);
  if (one.rows > 4) weights.set_block(1, 0, Grid(3, one.cols));  // Blocks with no scale.
  weights.write(values);
  std::vector<std::byte> expected(packed_bytes(layout));
  quantize(values.data, values.dtype, layout, expected.data());

  Rig rig(backend, backend.target().dtype);
  values.data = rig.upload("values", source);
  const Matrix packed = rig.scratch(rig.blank_of(DType::U8, "packed", 1, std::ssize(expected)));
  backend.quantize(values, layout, packed.as<std::byte>(),
                   rig.workspace(quantize_workspace_bytes(layout)));
  std::vector<std::byte> found(expected.size());
  backend.copy(found.data(), packed.data, packed.cols);
  rig.finish();
  if (!rig.faults().empty()) return rig.faults()[0];
  if (found == expected) return {};

  const PackedSections sections = sections_of(layout);
  const size_t mean_at = offsetof(PackedHeader, scale_offset);
  if (layout.double_quant && std::memcmp(&found[mean_at], &expected[mean_at], sizeof(float)) != 0 &&
      std::memcmp(&found[sections.codes], &expected[sections.codes],
                  sections.scales - sections.codes) == 0) {
    // A mean that is an ulp off may move a rare scale to the next code.
    return unpacked(layout, expected).mismatch(unpacked(layout, found), 1e-3);
  }
  return fmt::format(
      "bytes (codes from {}, scales from {}, nested scales from {}, zeros from {}): {}",
      sections.codes, sections.scales, sections.nested_scales, sections.zeros,
      as_bytes(expected).mismatch(as_bytes(found), 0));
}

TEST_P(Kernel, QuantizingOnTheDeviceGivesTheHostsBytes) {
  using enum Quantization;
  const std::vector<QuantizeCase> cases{
      {"nf4", Nf4, false, 72, 128},
      {"nf4, one short block", Nf4, true, 3, 8, DType::F32},
      {"nf4, blocks span rows", Nf4, false, 37, 136, DType::F16},
      {"nf4 double", Nf4, true, 200, 136, DType::F32},
      {"nf4 double, large", Nf4, true, 301, 1096},
      {"fp4", Fp4, false, 37, 136, DType::F32},
      {"fp4 double", Fp4, true, 200, 136, DType::F16},
      {"int8", Int8, false, 37, 136, DType::F32},
      {"int8, large", Int8, false, 301, 1096},
      {"dense from bf16, odd rows", None, false, 301, 72},
      {"dense from fp16", None, false, 40, 72, DType::F16},
      {"dense from fp32, odd rows", None, false, 3, 72, DType::F32},
  };
  for (const QuantizeCase& one : cases) {
    EXPECT_NO_THROW(report(one.name, quantize_problem(backend(), one))) << one.name;
  }
}

TEST_P(Kernel, ACapturedGraphWaitsThenReplaysAcrossLanes) {
  Rig rig(backend(), dtype());
  const Matrix ones = rig.fill("ones", rig.blank("ones", 300, 1024), Grid(300, 1024, 1));
  const Matrix sum = rig.fill("sum", rig.blank("sum", 300, 1024), Grid(300, 1024));
  const Matrix copy = rig.output("copy", rig.blank("copy", 300, 1024));
  const int64_t bytes = sum.rows * sum.cols * size_of(dtype());
  const Memory host = backend().allocate(bytes, Space::Host);
  const std::unique_ptr<Event> event = backend().make_event();
  const auto hand_over = [&](Lane lane) {
    event->record();
    backend().use_lane(lane);
    event->hold_lane();
  };

  const std::function<void()> replay = backend().capture([&] {
    backend().add(ones, 1, sum, sum);
    hand_over(Lane::Transfer);
    backend().copy(host.get(), sum.data, bytes);
    hand_over(Lane::Collective);
    backend().copy(copy.data, host.get(), bytes);
    hand_over(Lane::Compute);
    backend().add(copy, 1, copy, sum);
  });
  for (int i = 0; i < 3; ++i) replay();
  // Each replay adds one and doubles: 1, 2; 3, 6; 7, 14.
  report("copy", Grid(300, 1024, 7).mismatch(rig.finish()[0].values, 0));
}

TEST_P(Kernel, EventsTimeTheWorkBetweenThem) {
  constexpr int64_t kBytes = 16 * kMiB;
  const Memory device = backend().allocate(kBytes, Space::Device);
  const Memory host = backend().allocate(kBytes, Space::Host);
  const std::unique_ptr<Event> start = backend().make_event();
  const std::unique_ptr<Event> end = backend().make_event();
  end->synchronize();
  start->record();
  backend().fill(device.get(), 42, kBytes);
  backend().copy(host.get(), device.get(), kBytes);
  end->record();
  end->synchronize();
  EXPECT_EQ(host[kBytes - 1], std::byte{42});
  EXPECT_GT(end->seconds_since(*start), 1e-6);
  EXPECT_LT(end->seconds_since(*start), 10);
}

TEST_P(Kernel, AllocationsAreAlignedAndCounted) {
  EXPECT_EQ(backend().allocate(0, Space::Device), nullptr);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(backend().allocate(3, Space::Device).get()) % 256, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(backend().allocate(3, Space::Host).get()) % 256, 0);
  const Memory memory = backend().allocate(128 * kMiB, Space::Device);
  EXPECT_GE(backend().peak_bytes(), 128 * kMiB);
  EXPECT_GT(backend().free_bytes(), 0);
}

// Memory that the back end did not allocate stands in for a library's.
TEST_P(Kernel, ThePeakCountsAllThatThisProcessTakes) {
  if (!on_gpu() || dtype() != DType::F16) GTEST_SKIP() << "runs once, on a GPU";
  const std::unique_ptr<Backend> watcher = make_cuda_backend(0, dtype());
  const int64_t before = watcher->peak_bytes();
  const Memory foreign = backend().allocate(3 * kGiB, Space::Device);
  if (watcher->peak_bytes() == before) GTEST_SKIP() << "the driver hides this process's memory";
  EXPECT_NEAR(watcher->peak_bytes() - before, 3 * kGiB, 64 * kMiB);
}

TEST(CpuMemory, ThePeakOutlivesItsAllocations) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const Memory kept = backend->allocate(1000, Space::Device);
  backend->allocate(500, Space::Device).reset();
  backend->allocate(200, Space::Device).reset();
  EXPECT_EQ(backend->peak_bytes(), 1500);
}

TEST(CpuMemory, TheTightestEnclosingCgroupLimitsIt) {
  const TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");
  EXPECT_EQ(cpu::available_memory_bytes(root.path()), 100 * kKiB);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/memory.current", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 4000\ninactive_file 700\nactive_file 300\n");
  EXPECT_EQ(cpu::available_memory_bytes(root.path()), 5000);

  // Version 1, as a container sees it: its own group is the root.
  root.write("proc/self/cgroup", "5:pids:/\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(cpu::available_memory_bytes(root.path()), 2000);
}

}  // namespace
}  // namespace shardtune::test
