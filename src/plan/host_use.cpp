#include "plan/host_use.h"

#include <utility>
#include <vector>

#include "core/text.h"

namespace shardtune {

std::string describe(const HostUse& use) {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : {std::pair{"the ranks' plans ", use.device},
                                    {"offloaded and pinned ", use.offloaded},
                                    {"pinned staging ", use.staging},
                                    {"writing a checkpoint ", use.checkpoint}}) {
    if (bytes > 0) parts.push_back(name + format_bytes(bytes));
  }
  return join(parts);
}

}  // namespace shardtune
