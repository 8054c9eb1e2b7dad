#include <utility>

#include "data/readers/formats.h"

namespace shardtune::data {
namespace {

class ClipReader final : public RowReader {
 public:
  explicit ClipReader(const Path& path)
      : origin_(std::make_shared<Origin>(Origin{.file = path.string(), .is_clip = true})) {}

  bool next(Row& row) override {
    row.origin = std::exchange(origin_, nullptr);
    return row.origin != nullptr;
  }

 private:
  std::shared_ptr<const Origin> origin_;
};

}  // namespace

std::unique_ptr<RowReader> read_clip_as_row(const Path& path) {
  return std::make_unique<ClipReader>(path);
}

}  // namespace shardtune::data
