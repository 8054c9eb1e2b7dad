// safetensors, torch.save's files (scripts/reference/torch_files.py), and folders of them.

#include <algorithm>
#include <bit>

#include "io/weights/safetensors.h"
#include "io/weights/torch_file.h"
#include "io/weights/weight_store.h"
#include "io/weights/weight_writer.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

Path torch_path(std::string_view name) {
  return source_path("tests/fixtures/weights/torch") / name;
}

NamedTensor floats(std::string name, const std::vector<float>& values) {
  return NamedTensor::of_floats(std::move(name), {std::ssize(values)}, values);
}

std::string with_header(std::string_view header, size_t data_bytes) {
  const auto length = std::bit_cast<std::array<char, 8>>(header.size());
  return std::string(length.begin(), length.end()).append(header).append(data_bytes, '\0');
}

TEST(Safetensors, WhatIsWrittenReadsBackWithEveryTensorAligned) {
  const std::vector<NamedTensor> tensors = read_tensors(torch_path("expected.safetensors"));
  const TemporaryFolder folder;
  write_safetensors(folder / "copy.safetensors", tensors);
  EXPECT_THAT(read_tensors(folder / "copy.safetensors"), UnorderedElementsAreArray(tensors));
  for (const auto& record : parse_safetensors(read_file(folder / "copy.safetensors"), "")) {
    EXPECT_EQ(record.offset % size_of(record.dtype), 0) << record.name;
  }
}

TEST(Safetensors, MalformedFilesAreRefusedWithTheCause) {
  const auto entry = [](const char* name, const char* dtype, const char* shape, const char* range) {
    return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, dtype,
                       shape, range);
  };
  const std::string a = entry("a", "F32", "[2]", "[0, 8]");
  const auto file = [](const std::string& entries, size_t bytes) {
    return with_header("{" + entries + "}", bytes);
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "cut short"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {file(a, 8).substr(0, 20), "cut short"},
      {file(a, 7), "cut short"},
      {file(a, 9), "1 bytes follow"},
      {with_header("{", 0), "not valid JSON"},
      {file(R"("a": 3)", 0), "a: expected a JSON object"},
      {file(R"("a": {"dtype": "F32"})", 0), "\"shape\" is missing"},
      {file(entry("a", "F8_E5M2", "[8]", "[0, 8]"), 8), "F8_E5M2"},
      {file(entry("a", "F32", "[3]", "[0, 8]"), 8), "takes 12 bytes"},
      {file(entry("a", "F32", "[-1, -2]", "[0, 8]"), 8), "no valid shape"},
      {file(entry("a", "U8", "[4294967296, 4294967296]", "[0, 0]"), 0), "no valid shape"},
      {file(entry("a", "F32", "[2]", "[8, 0]"), 8), "data_offsets"},
      {file(a + "," + entry("b", "F32", "[2]", "[4, 12]"), 12), "b overlaps"},
      {file(a + "," + entry("b", "F32", "[2]", "[12, 20]"), 20), "leaves a gap"}};
  for (const auto& each : cases) {
    EXPECT_THAT(refusal_of([&] { parse_safetensors(each.first, "the.file"); }),
                AllOf(HasSubstr("the.file"), HasSubstr(each.second)));
  }
}

class TorchFile : public testing::TestWithParam<const char*> {
 protected:
  static Path path() { return torch_path(fmt::format("{}.bin", GetParam())); }
};
INSTANTIATE_TEST_SUITE_P(, TorchFile, testing::Values("zip", "zip64", "protocol4", "legacy"),
                         [](const auto& info) { return info.param; });

TEST_P(TorchFile, GivesSharedStridedAndEmptyTensorsOfEveryType) {
  EXPECT_THAT(read_tensors(path()),
              UnorderedElementsAreArray(read_tensors(torch_path("expected.safetensors"))));
}

TEST_P(TorchFile, CutShortIsRefused) {
  const std::string whole = read_file(path());
  for (size_t size = 0; size + 22 < whole.size(); size += 7) {
    ASSERT_THAT(refusal_of([&] { parse_torch_file(whole.substr(0, size), "x.bin"); }),
                HasSubstr("x.bin"))
        << size;
  }
}

TEST_P(TorchFile, WithADamagedByteNeverPointsOutsideItself) {
  std::string contents = read_file(path());
  for (size_t at = 0; at < contents.size(); at += 2) {
    const char original = std::exchange(contents[at], static_cast<char>(at * 37 + 11));
    std::vector<TensorRecord> records;
    refusal_of([&] { records = parse_torch_file(contents, ""); });
    for (const TensorRecord& record : records) {
      int64_t bytes = record.strides.empty() ? record.bytes() : size_of(record.dtype);
      for (size_t axis = 0; axis < record.strides.size(); ++axis) {
        bytes += (record.shape[axis] - 1) * record.strides[axis] * size_of(record.dtype);
      }
      ASSERT_LE(record.offset + bytes, std::ssize(contents)) << "byte " << at;
    }
    contents[at] = original;
  }
}

TEST(TorchFiles, ThatAskForAnyOtherPythonObjectAreRefusedByName) {
  EXPECT_THAT(refusal_of([] { read_tensors(torch_path("object.bin")); }),
              HasSubstr("fractions.Fraction"));
}

TEST(WeightStore, ReadsPartOfAStridedTensorFromABinFile) {
  const TemporaryFolder folder;
  std::filesystem::copy(torch_path("zip.bin"), folder / "pytorch_model.bin");
  const WeightStore store(folder.path());
  const std::vector<float> shared = store.read_floats(*store.find("shared"));
  std::array<float, 2> part{};
  store.read(*store.find("transposed"), 12, 8, part.data());
  EXPECT_THAT(part, ElementsAre(shared[18], shared[1]));
}

TEST(WeightWriter, StartsANewShardWhenOneIsFull) {
  const auto filled = [](const char* name, int64_t size, float value) {
    return PendingTensor{name, {size}, [=] { return std::vector(size, value); }};
  };
  const TemporaryFolder folder;
  write_weights(folder.path(), {filled("a", 9, 1), filled("b", 2, 2), filled("c", 2, 3)},
                DType::F16, 8);
  const WeightStore store(folder.path());
  EXPECT_EQ(store.find("a")->file, folder / "model-00001-of-00002.safetensors");
  EXPECT_EQ(store.find("c")->file, folder / "model-00002-of-00002.safetensors");
  EXPECT_THAT(store.read_floats(*store.find("c")), ElementsAre(3, 3));
}

class ShardedFolder : public testing::Test {
 protected:
  void SetUp() override {
    write_safetensors(folder / "1.safetensors", std::vector{tensors[0]});
    write_safetensors(folder / "2.safetensors", std::vector{tensors[1]});
    write_index("2.safetensors");
  }

  void write_index(const char* second) const {
    folder.write("model.safetensors.index.json",
                 fmt::format(R"({{"weight_map": {{"h.0.weight": "1.safetensors",
                                 "LayerNorm.gamma": "{}"}}}})",
                             second));
  }

  std::string refusal() const {
    return refusal_of([&] { const WeightStore store(folder.path()); });
  }

  TemporaryFolder folder;
  std::vector<NamedTensor> tensors = {floats("h.0.weight", {1, 2}), floats("LayerNorm.gamma", {3})};
};

TEST_F(ShardedFolder, FindsTensorsWithoutTheirPrefixAndByOlderNames) {
  const WeightStore store(folder.path());
  EXPECT_THAT(store.read_floats(*store.find("transformer.h.0.weight")), ElementsAre(1, 2));
  EXPECT_THAT(store.read_floats(*store.find("esm.LayerNorm.weight")), ElementsAre(3));
  EXPECT_EQ(store.find("transformer.h.1.weight"), nullptr);
}

TEST_F(ShardedFolder, HasTheFingerprintOfItsTensorsHoweverTheyAreFiled) {
  const uint64_t sharded = WeightStore(folder.path()).fingerprint();
  const TemporaryFolder other;
  write_safetensors(other / "model.safetensors", tensors);
  EXPECT_EQ(WeightStore(other.path()).fingerprint(), sharded);
  other.write("config.json", R"({"rope_theta": 5})");
  EXPECT_NE(WeightStore(other.path()).fingerprint(), sharded);
  write_safetensors(folder / "2.safetensors", std::vector{floats("LayerNorm.gamma", {4})});
  EXPECT_NE(WeightStore(folder.path()).fingerprint(), sharded);
}

TEST_F(ShardedFolder, ThatDisagreesWithItsIndexIsRefused) {
  write_index("3.safetensors");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("3.safetensors"), HasSubstr("missing")));
  write_index("1.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("LayerNorm.gamma"));
  write_index("../2.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("not a file beside it"));
}

TEST_F(ShardedFolder, WithoutItsWeightsSaysWhatToDo) {
  folder.write("2.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(refusal(), HasSubstr("git lfs pull"));
  std::filesystem::remove(folder / "model.safetensors.index.json");
  EXPECT_THAT(refusal(), HasSubstr("random_init"));
}

}  // namespace
}  // namespace shardtune::test
