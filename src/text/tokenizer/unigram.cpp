// The unigram model: of all ways to cut a word, take the one whose tokens' scores sum highest.

#include <algorithm>

#include "text/tokenizer/model.h"
#include "text/tokenizer/tables.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

class Unigram final : public Model {
 public:
  explicit Unigram(ModelSpec& spec) : Model(spec), scores_(std::move(spec.scores)) {
    constexpr double kUnknownPenalty = 10;
    for (int32_t id = 0; id < vocabulary().size(); ++id) trie_.add(vocabulary().token(id), id);
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
    if (has_unknown()) fused_id_ = unknown_id();
  }

  void tokenize(std::string_view word, std::vector<WordToken>& tokens) const override {
    thread_local std::vector<Path> best;
    find_best_paths(word, best);
    const auto first = std::ssize(tokens);
    for (auto end = static_cast<uint32_t>(word.size()); end > 0;) {
      uint32_t begin = best[end].begin;
      if (best[end].id != fused_id_) {
        tokens.push_back({best[end].id, begin, end});
      } else {
        while (begin > 0 && best[begin].id == fused_id_) begin = best[begin].begin;
        append_unknown(word, begin, end, tokens);
      }
      end = begin;
    }
    std::reverse(tokens.begin() + first, tokens.end());
  }

 private:
  static constexpr int32_t kUnreached = -2;

  // The best way to reach a byte of the word, and its last token.
  struct Path {
    double score = 0;
    uint32_t begin = 0;
    int32_t id = kUnreached;
  };

  void find_best_paths(std::string_view word, std::vector<Path>& best) const {
    best.assign(word.size() + 1, {});
    for (uint32_t begin = 0; begin < word.size();) {
      const auto offer = [&](size_t length, int32_t id, double score) {
        Path& path = best[begin + length];
        const double total = best[begin].score + score;
        if (path.id == kUnreached || total > path.score) path = {total, begin, id};
      };
      const size_t char_size = char_at(word, begin).size;
      bool char_is_known = false;
      trie_.for_each_prefix(word.substr(begin), [&](size_t length, int32_t id) {
        offer(length, id, scores_[id]);
        char_is_known |= length == char_size;
      });
      if (!char_is_known) offer(char_size, fused_id_, unknown_score_);
      begin += char_size;
    }
  }

  // In reverse, like the rest of the path.
  void append_unknown(std::string_view word, uint32_t begin, uint32_t end,
                      std::vector<WordToken>& tokens) const {
    const auto first = std::ssize(tokens);
    if (const auto id = vocabulary().find(word.substr(begin, end - begin))) {
      tokens.push_back({*id, begin, end});
    } else if (append_bytes(word, begin, end, tokens)) {
      std::reverse(tokens.begin() + first, tokens.end());
    } else {
      tokens.push_back({unknown_id(), begin, end});
    }
  }

  std::vector<double> scores_;
  Trie trie_;
  double unknown_score_ = 0;
  int32_t fused_id_ = -1;  // the unknown token, whose runs become one
};

}  // namespace

std::unique_ptr<Model> make_unigram(ModelSpec& spec) { return std::make_unique<Unigram>(spec); }

}  // namespace shardtune::text
