#include "ops/part_inputs.h"

#include <algorithm>
#include <numeric>

namespace shardtune::ops {
namespace {

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

Range rows_of_member(const MicroBatch& batch, int64_t member) {
  const auto start_of = [&](int64_t index) {
    return std::min(index * batch.part.rows, std::ssize(batch.tokens.ids));
  };
  return {start_of(member), start_of(member + 1)};
}

Range labels_of_member(const MicroBatch& batch, int64_t member) {
  const auto label_at = [&](int64_t row) {
    return std::ranges::lower_bound(batch.label_rows, row) - batch.label_rows.begin();
  };
  const Range rows = rows_of_member(batch, member);
  return {label_at(rows.first), label_at(rows.end)};
}

template <typename T>
Fill<T> own_rows_of(Fill<T> whole, const ValueType& type, T padding) {
  if (!whole) return nullptr;
  return [whole, padding, by_token = type.axis == Axis::Tokens,
          width = type.cols * type.rows_per_item](const MicroBatch& batch, std::span<T> out) {
    const Range own = (by_token ? rows_of_member : labels_of_member)(batch, batch.part.member);
    std::vector<T> all(width * (by_token ? batch.tokens.ids.size() : batch.label_rows.size()),
                       padding);
    whole(batch, all);
    std::copy_n(all.begin() + width * own.first, width * own.size(), out.begin());
  };
}

}  // namespace

void fill_own_rows(Input& input, const ValueType& type) {
  input.fill_integers = own_rows_of(input.fill_integers, type, input.padding);
  input.fill_floats = own_rows_of(input.fill_floats, type, 0.0F);
}

void fill_own_label_rows(const MicroBatch& batch, std::span<int32_t> out) {
  const Range own = labels_of_member(batch, batch.part.member);
  std::ranges::transform(std::span(batch.label_rows).subspan(own.first, own.size()), out.begin(),
                         [&](int32_t row) { return static_cast<int32_t>(row % batch.part.rows); });
}

void fill_own_labels(const MicroBatch& batch, std::span<int32_t> out) {
  const Range own = labels_of_member(batch, batch.part.member);
  std::iota(out.begin(), out.begin() + own.size(), static_cast<int32_t>(own.first));
}

void fill_label_slots(const MicroBatch& batch, std::span<int32_t> out) {
  for (int64_t member = 0; rows_of_member(batch, member).size() > 0; ++member) {
    const Range labels = labels_of_member(batch, member);
    std::iota(out.begin() + labels.first, out.begin() + labels.end,
              static_cast<int32_t>(member * batch.part.most_labels));
  }
}

void fill_own_offsets(const MicroBatch& batch, std::span<int32_t> out) {
  const Range own = rows_of_member(batch, batch.part.member);
  const auto padding =
      std::ranges::transform(batch.tokens.offsets, out.begin(), [&](int64_t row) {
        return static_cast<int32_t>(std::clamp(row, own.first, own.end) - own.first);
      }).out;
  std::fill(padding, out.end(), static_cast<int32_t>(own.size()));
}

void fill_own_positions(const MicroBatch& batch, std::span<int32_t> out) {
  const Range own = rows_of_member(batch, batch.part.member);
  for (int32_t row = 0; row < own.size(); ++row)
    out[row] = std::min(row, batch.tokens.positions[own.first + row]);
}

FillIntegers seams_for(int64_t reach) {
  return [reach](const MicroBatch& batch, std::span<int32_t> out) {
    for (int64_t member = 0; rows_of_member(batch, member).size() > 0; ++member) {
      const Range rows = rows_of_member(batch, member);
      std::copy_n(batch.tokens.positions.begin() + rows.first, std::min(reach, rows.size()),
                  out.begin() + (2 * member + 1) * reach);
    }
  };
}

}  // namespace shardtune::ops
