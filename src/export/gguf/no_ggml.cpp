#include "core/error.h"
#include "export/gguf/file.h"

namespace shardtune::gguf {

void require_ggml() {
  refuse("format: gguf needs ggml, which this build lacks; docs/installing.md says how to add it");
}

void write_file(const Path& /*path*/, const Settings& /*settings*/,
                const std::vector<TypedTensor>& /*tensors*/) {
  require_ggml();
}

}  // namespace shardtune::gguf
