// Stands where cuda/ would in a build without CUDA.

#include "backend/backend.h"
#include "core/error.h"

namespace shardtune {
namespace {
constexpr const char* kNoCuda = "this build has no CUDA back end";
}

GpuCensus count_gpus() { return {.why_none = kNoCuda}; }
GpuInfo describe_gpu(int /*index*/) { refuse("{}", kNoCuda); }
int start_gpu(int /*index*/) { refuse("{}", kNoCuda); }
std::unique_ptr<Backend> make_cuda_backend(int /*index*/, DType /*dtype*/,
                                           AttentionMethod /*attention*/) {
  refuse("{}", kNoCuda);
}
std::string cuda_versions() { return kNoCuda; }

}  // namespace shardtune
