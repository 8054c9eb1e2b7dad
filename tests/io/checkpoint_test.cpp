#include "io/checkpoint/checkpoint.h"

#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <thread>

#include "io/weights/tensor_file.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Checkpoint small_checkpoint(int64_t step) {
  const std::vector<float> values = {1, 2, 3, 4};
  return {.step = step,
          .position = {1, 24},
          .adapter = {.config = {.rank = 2, .target_modules = {.names = {"q"}}},
                      .info = AdapterInfo{.task = "causal_lm"},
                      .tensors = {NamedTensor::of_floats("q.lora_B.weight", {2, 2}, values),
                                  NamedTensor::of_floats("q.lora_A.weight", {2, 2}, values)},
                      .files = {{"README.md", "Grüße"}}},
          .optimizer = {NamedTensor::of_floats("exp_avg/q.lora_A.weight", {4}, values)},
          .integers = {{"best_step", -1}},
          .numbers = {{"loss_sum", 0.1}, {"best_metric", INFINITY}},
          .texts = {{"empty", ""}},
          .options = "seed: 42\n",
          .base_fingerprint = 0xffffffffffffffff,
          .data_fingerprint = 7};
}

class Checkpoints : public testing::Test {
 protected:
  Path save(int64_t step) const {
    Path file = checkpoint_path(folder.path(), step);
    write_checkpoint(file, small_checkpoint(step));
    return file;
  }

  std::vector<int64_t> steps() const {
    std::vector<int64_t> found;
    for (const CheckpointFile& file : list_checkpoints(folder.path())) found.push_back(file.step);
    return found;
  }

  int64_t newest_good_step() const {
    return newest_good_checkpoint(folder.path()).value_or(CheckpointFile{.step = -1}).step;
  }

  int64_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(folder.path()), {});
  }

  TemporaryFolder folder;
};

TEST_F(Checkpoints, ReadBackExactlyWithOptimizerStateOfEveryType) {
  Checkpoint checkpoint = small_checkpoint(5);
  checkpoint.optimizer =
      read_tensors(source_path("tests/fixtures/weights/torch/expected.safetensors"));
  write_checkpoint(folder / "new/any.h5", checkpoint);
  EXPECT_EQ(read_checkpoint(folder / "new/any.h5"), checkpoint);
  write_checkpoint(folder / "empty.h5", {});
  EXPECT_EQ(read_checkpoint(folder / "empty.h5"), Checkpoint{});
}

TEST_F(Checkpoints, CanBeWrittenWhileAnotherThreadReads) {
  const Path first = save(1);
  const std::jthread writer([&] {
    for (int step = 2; step < 8; ++step) save(step);
  });
  for (int i = 0; i < 6; ++i) EXPECT_EQ(read_checkpoint(first), small_checkpoint(1));
}

TEST_F(Checkpoints, WithAFlippedBitInAnyByteAreReported) {
  const Path file = save(1);
  const std::string contents = read_file(file);
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  for (int64_t at = 0; at < std::ssize(contents); ++at) {
    stream.seekp(at).put(static_cast<char>(contents[at] ^ 1 << at % 8)).flush();
    ASSERT_THAT(refusal_of([&] { read_checkpoint(file); }), HasSubstr("damaged")) << "byte " << at;
    stream.seekp(at).put(contents[at]);
  }
}

TEST_F(Checkpoints, OfAnyOtherLengthAreReported) {
  const Path file = save(1);
  const auto whole = static_cast<int64_t>(std::filesystem::file_size(file));
  for (int64_t size = whole + 1; size >= 0; size -= size < 600 ? 1 : 97) {
    std::filesystem::resize_file(file, size);
    ASSERT_THAT(refusal_of([&] { read_checkpoint(file); }), HasSubstr("damaged")) << size;
  }
}

TEST_F(Checkpoints, TheNewestIntactOneIsChosenAndDamagedOnesAreKept) {
  EXPECT_EQ(newest_good_step(), -1);
  const Path oldest = save(999'999);
  std::filesystem::resize_file(save(1'000'000), 4000);
  folder.write("step-1000001.h5.77.tmp", "half");
  EXPECT_EQ(newest_good_step(), 999'999);
  EXPECT_THAT(steps(), ElementsAre(999'999, 1'000'000));
  std::filesystem::resize_file(oldest, 0);
  EXPECT_THAT(refusal_of([&] { newest_good_step(); }),
              AllOf(HasSubstr("step-1000000.h5"), HasSubstr("overwrite_output_dir")));
}

TEST_F(Checkpoints, AFullDiskLeavesTheOlderOnesAndNothingElse) {
  save(1);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  int failures = 0;
  for (const int64_t step : {1, 2}) {
    try {
      save(step);
    } catch (const std::runtime_error&) {
      ++failures;
    }
  }
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(failures, 2);
  EXPECT_EQ(file_count(), 1);
  EXPECT_EQ(newest_good_step(), 1);
}

TEST_F(Checkpoints, NeverHoldValuesThatAreNotFinite) {
  Checkpoint checkpoint = small_checkpoint(1);
  checkpoint.optimizer.push_back(NamedTensor::of_floats("v", {1}, std::vector{INFINITY}));
  EXPECT_THROW(write_checkpoint(folder / "bad.h5", checkpoint), std::runtime_error);
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Checkpoints, RetentionSparesTheNewestAndTheBest) {
  for (const int64_t step : {1, 2, 3, 4, 5, 9}) save(step);
  folder.write("step-000006.h5.77.tmp", "half");
  folder.write("notes.tmp", "the user's own");
  prune_checkpoints(folder.path(), 0, 5, 2);
  EXPECT_EQ(file_count(), 7);
  prune_checkpoints(folder.path(), 3, 5, 2);
  EXPECT_THAT(steps(), ElementsAre(2, 4, 5, 9));
  prune_checkpoints(folder.path(), 1, 5, 2);
  EXPECT_THAT(steps(), ElementsAre(2, 5, 9));
  prune_checkpoints(folder.path(), 1, 9, std::nullopt);
  EXPECT_THAT(steps(), ElementsAre(9));
}

}  // namespace
}  // namespace shardtune::test
