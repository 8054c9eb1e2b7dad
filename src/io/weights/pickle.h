#pragma once
// Decodes a Python pickle into inert data. A call that the pickle asks for is recorded, never made.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "io/weights/byte_reader.h"

namespace shardtune {

struct PickleValue {
  enum class Kind : uint8_t {
    Other,       // None, a float or a huge integer
    Integer,     // or a bool
    Text,        // a view of the pickle's bytes
    Sequence,    // a tuple, list or set
    Dictionary,  // `items` alternates keys and values
    Global,      // `text` is its name, such as "torch.FloatStorage"
    Call,        // of the global named `text`; the one item is the sequence of arguments
    Persistent,  // the one item is its id
  };
  Kind kind = Kind::Other;
  int64_t integer = 0;
  std::string_view text;
  std::vector<PickleValue*> items;
};

// Owns its values, which may refer to each other in cycles.
class Pickle {
 public:
  // Reads up to and including STOP. Refuses any global that is not in `allowed`, whose strings
  // must outlive this object, as must the reader's bytes.
  Pickle(ByteReader& reader, const std::vector<std::string_view>& allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace shardtune
