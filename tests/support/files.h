#pragma once
// Where tests find their inputs and put their outputs.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "core/error.h"
#include "core/files.h"

namespace shardtune::test {

// A path inside the checkout, such as "tests/fixtures/llama". SHARDTUNE_SOURCE_DIR overrides the
// checkout's place, for tests that run on another machine.
Path source_path(std::string_view relative);

// A path inside the public data that is kept beside the checkout. It may not exist.
Path shared_data_path(std::string_view relative);

// An empty folder that is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }
  // Writes a file, with any folders that it needs, and returns its path.
  Path write(std::string_view name, std::string_view contents) const;

 private:
  Path path_;
};

// The message with which `action` refuses its input, or a note that it did not.
template <typename Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace shardtune::test

#define SKIP_WITHOUT_SHARED_DATA()                                       \
  if (!std::filesystem::exists(::shardtune::test::shared_data_path(""))) \
  GTEST_SKIP() << "needs the public data in ../shared/data"
