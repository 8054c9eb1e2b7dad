#include "support/files.h"

#include <cstdlib>
#include <fstream>

namespace shardtune::test {

Path source_path(std::string_view relative) {
  const char* moved = std::getenv("SHARDTUNE_SOURCE_DIR");
  return Path(moved != nullptr ? moved : SHARDTUNE_SOURCE_DIR) / relative;
}

Path shared_data_path(std::string_view relative) {
  return source_path("../shared/data") / relative;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "shardtune-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail("cannot make the folder {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  Path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

}  // namespace shardtune::test
