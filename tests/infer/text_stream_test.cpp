#include "infer/text_stream.h"

#include <gmock/gmock.h>

#include "support/files.h"

namespace shardtune::test {
namespace {

using testing::ElementsAre;

// Most of its tokens are one byte.
Tokenizer tiny_tokenizer() { return Tokenizer::open(source_path("tests/fixtures/models/llama")); }

// The pieces that are shown while `text` is drawn, up to the token that ends it.
std::vector<std::string> pieces_of(std::string_view text, const std::vector<std::string>& strings,
                                   Specials specials = Specials::With) {
  const Tokenizer tokenizer = tiny_tokenizer();
  const StopStrings stop(strings, tokenizer, specials);
  TextStream stream(stop);
  std::vector<int32_t> ids;
  std::vector<std::string> pieces;
  for (const int32_t id : tokenizer.encode(text, Specials::Without)) {
    ids.push_back(id);
    pieces.push_back(stream.advance(tokenizer.decode(ids, specials)));
    if (stop.ends(ids)) break;
  }
  pieces.push_back(stream.finish(tokenizer.decode(ids, specials)));
  return pieces;
}

TEST(TextStream, ShowsACharacterOnlyWhenItIsWhole) {
  EXPECT_THAT(pieces_of("1€2", {}), ElementsAre("1", "", "", "€", "2", ""));
}

TEST(TextStream, NeverShowsPartOfAStopStringThatSpansTokens) {
  EXPECT_THAT(pieces_of("1#2##€3", {"#€"}), ElementsAre("1", "", "#2", "", "#", "", "", "", ""));
}

TEST(TextStream, ShowsWhatItHeldBackIfTheAnswerEndsThere) {
  EXPECT_THAT(pieces_of("1#", {"##"}), ElementsAre("1", "", "#"));
}

TEST(StopStrings, OneMayLieInsideATokenAndTheEarliestCuts) {
  EXPECT_THAT(pieces_of("1 bad2", {"ad", "b"}), ElementsAre("1", " ", ""));
}

TEST(StopStrings, OneMaySpanAnyNumberOfMarkersThatAreNotPrinted) {
  const std::string text = "#<s><s><s><s><s><s><s><s>#123";
  EXPECT_EQ(pieces_of(text, {"##"}, Specials::Without).size(), 11);
  EXPECT_EQ(pieces_of(text, {"##"}, Specials::With).size(), 14);
}

}  // namespace
}  // namespace shardtune::test
