#include "io/weights/zip_index.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "io/weights/byte_reader.h"

namespace shardtune {
namespace {

constexpr uint64_t kSeeZip64 = 0xffffffff;

struct Directory {
  uint64_t entries;
  uint64_t offset;
};

void expect_signature(ByteReader& reader, std::string_view signature) {
  if (reader.take(4) != signature) reader.refuse_damage("a zip record is not where it should be");
}

Directory find_directory(std::string_view archive, const ByteReader& file) {
  constexpr size_t kLongestEndRecord = 22 + 0xffff;
  constexpr size_t kLocatorBytes = 20;
  const size_t tail = archive.size() - std::min(archive.size(), kLongestEndRecord);
  const size_t found = archive.substr(tail).rfind("PK\5\6");
  if (found == std::string_view::npos) file.refuse_damage("its zip directory is missing");
  const size_t end = tail + found;
  if (end < kLocatorBytes || !archive.substr(end - kLocatorBytes).starts_with("PK\6\7")) {
    return {file.at(end + 10).read<uint16_t>(), file.at(end + 16).read<uint32_t>()};
  }
  ByteReader record = file.at(file.at(end - kLocatorBytes + 8).read<uint64_t>());
  expect_signature(record, "PK\6\6");
  record.take(28);
  const auto entries = record.read<uint64_t>();
  record.take(8);
  return {entries, record.read<uint64_t>()};
}

// The extra field that holds, in order, each number that is too large for its own.
ByteReader zip64_field(ByteReader extra) {
  while (extra.remaining() >= 4) {
    const auto id = extra.read<uint16_t>();
    const std::string_view body = extra.take(extra.read<uint16_t>());
    if (id == 1) return {body, extra.source()};
  }
  return {"", extra.source()};
}

std::pair<std::string_view, std::string_view> read_entry(ByteReader& directory) {
  expect_signature(directory, "PK\1\2");
  const ByteReader fixed(directory.take(42), directory.source());
  const std::string_view name = directory.take(fixed.at(24).read<uint16_t>());
  ByteReader wide =
      zip64_field({directory.take(fixed.at(26).read<uint16_t>()), directory.source()});
  directory.take(fixed.at(28).read<uint16_t>());  // comment
  const auto number_at = [&](uint64_t position) {
    const uint64_t narrow = fixed.at(position).read<uint32_t>();
    return narrow == kSeeZip64 ? wide.read<uint64_t>() : narrow;
  };
  const uint64_t bytes = number_at(20);
  const uint64_t stored_bytes = number_at(16);
  if (fixed.at(6).read<uint16_t>() != 0 || stored_bytes != bytes) {
    refuse("{}: its member {} is compressed, which torch.save never does; use the original file",
           directory.source(), name);
  }

  ByteReader member = directory.at(number_at(38));
  expect_signature(member, "PK\3\4");
  member.take(22);
  const uint64_t name_bytes = member.read<uint16_t>();
  member.take(name_bytes + member.read<uint16_t>());
  return {name, member.take(bytes)};
}

}  // namespace

std::map<std::string_view, std::string_view> index_zip(std::string_view archive,
                                                       std::string_view source) {
  const ByteReader file(archive, source);
  const Directory directory = find_directory(archive, file);
  ByteReader reader = file.at(directory.offset);
  std::map<std::string_view, std::string_view> members;
  for (uint64_t i = 0; i < directory.entries; ++i) members.insert(read_entry(reader));
  return members;
}

}  // namespace shardtune
