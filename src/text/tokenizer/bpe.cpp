// Byte-pair encoding: start from characters, and keep joining the adjacent pair of lowest rank.

#include <algorithm>
#include <bitset>
#include <span>

#include "text/tokenizer/model.h"
#include "text/tokenizer/tables.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

constexpr int32_t kNone = -1;

class Bpe final : public Model {
 public:
  explicit Bpe(ModelSpec& spec)
      : Model(spec), fuse_unknown_(spec.fuse_unknown), ignore_merges_(spec.ignore_merges) {
    const auto id_of = [&](std::string_view token) {
      return vocabulary().id_of(token, "part of a merge");
    };
    for (uint32_t rank = 0; rank < spec.merges.size(); ++rank) {
      const auto& [left, right] = spec.merges[rank];
      const std::array ids = {id_of(left), id_of(right), id_of(left + right)};
      merges_.set(ids[0], ids[1], {rank, ids[2]});
      seams_.set(seam(left, right));
    }
    for (char32_t code = 0; code < common_chars_.size(); ++code) {
      std::string spelling;
      append_utf8(spelling, code);
      common_chars_[code] = vocabulary().find(spelling).value_or(kNone);
    }
  }

  void tokenize(std::string_view word, std::vector<WordToken>& tokens) const override {
    if (const auto whole = ignore_merges_ ? vocabulary().find(word) : std::nullopt) {
      tokens.push_back({*whole, 0, static_cast<uint32_t>(word.size())});
      return;
    }
    const size_t first = tokens.size();
    append_chars(word, tokens);
    // A "word" can be a whole document. No merge crosses a seam that no token contains, so each
    // stretch between those is merged alone, in cache.
    const std::span<WordToken> chars = std::span(tokens).subspan(first);
    size_t begin = 0;
    for (size_t end = 1; end <= chars.size(); ++end) {
      if (end < chars.size() && may_join(chars[end - 1].id, chars[end].id)) continue;
      if (end - begin > 1) merge(chars.subspan(begin, end - begin));
      begin = end;
    }
    tokens.erase(std::remove_if(tokens.begin() + static_cast<ptrdiff_t>(first), tokens.end(),
                                [](const WordToken& token) { return token.id == kNone; }),
                 tokens.end());
  }

 private:
  struct Merge {
    uint32_t rank;
    int32_t id;
  };
  struct Neighbours {
    int32_t previous;
    int32_t next;
  };

  // The two bytes that meet where the tokens do.
  static size_t seam(std::string_view left, std::string_view right) {
    if (left.empty() || right.empty()) return 0;
    return static_cast<uint8_t>(left.back()) << 8 | static_cast<uint8_t>(right.front());
  }

  bool may_join(int32_t left, int32_t right) const {
    return seams_[seam(vocabulary().token(left), vocabulary().token(right))];
  }

  void append_chars(std::string_view word, std::vector<WordToken>& tokens) const {
    bool after_unknown = false;
    for (uint32_t begin = 0, end = 0; begin < word.size(); begin = end) {
      const Char next = char_at(word, begin);
      end += next.size;
      const int32_t id = next.code < common_chars_.size()
                             ? common_chars_[next.code]
                             : vocabulary().find(word.substr(begin, next.size)).value_or(kNone);
      if (id != kNone) tokens.push_back({id, begin, end});
      const bool unknown = id == kNone && !append_bytes(word, begin, end, tokens) && has_unknown();
      if (unknown && after_unknown && fuse_unknown_) {
        tokens.back().end = end;
      } else if (unknown) {
        tokens.push_back({unknown_id(), begin, end});
      }
      after_unknown = unknown;
    }
  }

  // Tokens that are absorbed by their left neighbour get the id kNone.
  void merge(std::span<WordToken> tokens) const {
    thread_local std::vector<Neighbours> links;
    thread_local std::vector<uint64_t> heap;  // rank, then place: ties go to the leftmost
    const auto count = static_cast<int32_t>(tokens.size());
    const auto merge_at = [&](int32_t left) -> const Merge* {
      if (left == kNone || tokens[left].id == kNone || links[left].next == count) return nullptr;
      return merges_.find(tokens[left].id, tokens[links[left].next].id);
    };
    const auto offer = [&](int32_t left) {
      if (const Merge* found = merge_at(left)) {
        heap.push_back(uint64_t{found->rank} << 32 | left);
        std::push_heap(heap.begin(), heap.end(), std::greater<>());
      }
    };

    links.resize(count);
    heap.clear();
    for (int32_t i = 0; i < count; ++i) {
      links[i] = {i - 1, i + 1};
      offer(i);
    }
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater<>());
      const uint64_t best = heap.back();
      heap.pop_back();
      const auto left = static_cast<int32_t>(best);
      const Merge* found = merge_at(left);
      if (found == nullptr || found->rank != best >> 32) continue;  // a neighbour has changed
      const int32_t right = links[left].next;
      tokens[left] = {found->id, tokens[left].begin, tokens[right].end};
      tokens[right].id = kNone;
      links[left].next = links[right].next;
      if (links[left].next < count) links[links[left].next].previous = left;
      offer(links[left].previous);
      offer(left);
    }
  }

  bool fuse_unknown_;
  bool ignore_merges_;
  PairMap<Merge> merges_;
  std::bitset<1 << 16> seams_;
  std::array<int32_t, 0x200> common_chars_{};  // all that byte-level vocabularies use
};

}  // namespace

std::unique_ptr<Model> make_bpe(ModelSpec& spec) { return std::make_unique<Bpe>(spec); }

}  // namespace shardtune::text
