// An event file is a run of TFRecords, each an Event message of
// tensorboard/compat/proto/event.proto. The few fields that scalars need are encoded here, which
// spares a dependency on protobuf.

#include "train/trackers/tensorboard.h"

#include <array>
#include <bit>
#include <boost/crc.hpp>
#include <cerrno>
#include <cstring>
#include <vector>

#include "core/error.h"
#include "train/trackers/tracker.h"

namespace shardtune::trackers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolder = "tensorboard";
constexpr std::string_view kSuffix = ".shardtune";

enum class Wire : uint8_t { Varint = 0, EightBytes = 1, Bytes = 2, FourBytes = 5 };
// Field numbers, by message.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;
constexpr int kSessionLogStatus = 1;
constexpr int kStatusStart = 1;

template <typename T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, Wire wire, const std::string& contents) {
  const std::string length = wire == Wire::Bytes ? varint(contents.size()) : "";
  return varint((number * 8) + static_cast<int>(wire)) + length + contents;
}

// A record's length and its contents are each followed by their CRC-32C, rotated and offset.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + bytes_of(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xa282ead8U);
}

}  // namespace

// TensorBoard reads files in the order of their names.
EventFile::EventFile(const Path& output_dir, int64_t step, double (*clock)())
    : clock_(clock),
      file_(output_dir / kFolder / fmt::format("events.out.tfevents.{:.6f}{}", clock(), kSuffix)) {
  fs::create_directories(file_.parent_path());
  stream_.open(file_, std::ios::binary);
  write_event(0, field(kEventFileVersion, Wire::Bytes, "brain.Event:2"));
  write_event(step == 0 ? 0 : step + 1,
              field(kEventSessionLog, Wire::Bytes,
                    field(kSessionLogStatus, Wire::Varint, varint(kStatusStart))));
}

void EventFile::append(const Metrics& row) {
  std::string summary;
  for (const auto& [tag, value] : tagged(row)) {
    summary +=
        field(kSummaryValue, Wire::Bytes,
              field(kValueTag, Wire::Bytes, tag) +
                  field(kValueSimpleValue, Wire::FourBytes, bytes_of(static_cast<float>(value))));
  }
  write_event(step_of(row), field(kEventSummary, Wire::Bytes, summary));
}

void EventFile::write_event(int64_t step, const std::string& fields) {
  const std::string event = field(kEventWallTime, Wire::EightBytes, bytes_of(clock_())) +
                            (step == 0 ? "" : field(kEventStep, Wire::Varint, varint(step))) +
                            fields;
  stream_ << with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event) << std::flush;
  if (!stream_) fail("cannot write {}: {}", file_.string(), std::strerror(errno));
}

void remove_event_files(const Path& output_dir) {
  std::error_code absent;
  const std::vector<Path> files(fs::directory_iterator(output_dir / kFolder, absent), {});
  for (const Path& file : files) {
    if (file.extension() == kSuffix) fs::remove(file);
  }
}

namespace {

class TensorBoard final : public Tracker {
 public:
  explicit TensorBoard(const Run& run) : folder_(run.folder), step_(run.step) {}

  void begin() override { file_.emplace(folder_, step_); }
  void append(const Metrics& row) override { file_->append(row); }

 private:
  Path folder_;
  int64_t step_;
  std::optional<EventFile> file_;
};

}  // namespace

std::unique_ptr<Tracker> tensorboard(const Run& run) { return std::make_unique<TensorBoard>(run); }

}  // namespace shardtune::trackers
