#include "core/error.h"

namespace shardtune {

void assertion_failed(const char* condition, const char* file, int line) {
  throw std::logic_error(
      fmt::format("internal error at {}:{}: expected {}; please report it", file, line, condition));
}

}  // namespace shardtune
