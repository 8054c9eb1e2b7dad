#pragma once
// The entry point of a libFuzzer target. Refusing an input is fine; any other exception, a failed
// ST_ASSERT included, is a finding.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/error.h"

#define ST_FUZZ_TARGET(function)                                             \
  extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  \
    try {                                                                    \
      function(std::string_view(reinterpret_cast<const char*>(data), size)); \
    } catch (const ::shardtune::InputError&) {                               \
    }                                                                        \
    return 0;                                                                \
  }
