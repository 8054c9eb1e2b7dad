#pragma once
// What the Parquet module exports. It is a separate shared library because Arrow is larger than
// the rest of the program, and most runs never need it.

#include <cstddef>

extern "C" {

struct ShardtuneParquet {
  // The bytes must outlive the reader. A broken file shows in the first call to `next`.
  void* (*open)(const char* bytes, size_t size);
  // Points `text` at the next row as a JSON object and returns 1; or at an error and returns -1.
  // Returns 0 at the end.
  int (*next)(void* reader, const char** text, size_t* size);
  void (*close)(void* reader);
};

__attribute__((visibility("default"))) const ShardtuneParquet* shardtune_parquet_v1();
}
