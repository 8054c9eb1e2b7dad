#pragma once
// A cursor over bytes that cannot be trusted. Reading past their end is refused.

#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace shardtune {

class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string_view source) : bytes_(bytes), source_(source) {}

  std::string_view source() const { return source_; }
  uint64_t position() const { return position_; }
  uint64_t remaining() const { return bytes_.size() - position_; }

  ByteReader at(uint64_t position) const {
    ByteReader moved(bytes_, source_);
    moved.take(position);
    return moved;
  }

  std::string_view take(uint64_t count) {
    if (count > remaining()) refuse_damage("it ends too soon");
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  // Without its line end.
  std::string_view line() {
    const std::string_view text = take(bytes_.substr(position_).find('\n'));
    take(1);
    return text;
  }

  // Little-endian.
  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  [[noreturn]] void refuse_damage(std::string_view what) const {
    refuse("{}: the file is damaged or cut short ({}); download or copy it again", source_, what);
  }

 private:
  std::string_view bytes_;
  std::string_view source_;
  uint64_t position_ = 0;
};

}  // namespace shardtune
