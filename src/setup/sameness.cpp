#include "setup/sameness.h"

#include "core/hash.h"
#include "io/weights/weight_store.h"
#include "runtime/job/job.h"

namespace shardtune {

void require_same_weights(Job& job, std::string_view what, const Setup& setup) {
  if (job.world().size() == 1) return;
  if (setup.store) {
    job.require_same(what,
                     fmt::format("weights with fingerprint {:016x}", setup.store->fingerprint()));
  }
  if (setup.adapter)
    require_same_adapter(job, fmt::format("adapter of the {}", what), *setup.adapter);
}

void require_same_adapter(Job& job, std::string_view what, const PeftAdapter& adapter) {
  if (job.world().size() == 1) return;
  std::string lines;
  for (const NamedTensor& tensor : adapter.tensors) {
    lines += fmt::format("{} with fingerprint {:016x}\n", tensor.name,
                         hash_bytes(tensor.bytes.data(), tensor.bytes.size()));
  }
  job.require_same(what, lines);
}

void require_same_examples(Job& job, std::string_view what, const data::Dataset& dataset) {
  job.require_same(what, fmt::format("{} examples with fingerprint {:016x}", dataset.size(),
                                     dataset.fingerprint_of_whole()));
}

}  // namespace shardtune
