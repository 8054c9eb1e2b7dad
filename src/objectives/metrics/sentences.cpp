#include "objectives/metrics/sentences.h"

#include "core/regex.h"
#include "core/text.h"

namespace shardtune::metrics {

std::vector<std::string> split_sentences(std::string_view text) {
  // Each alternative before the last is a period that ends nothing, and is passed over.
  static const Regex kEnd(
      R"re((?x)
        (?: \.{2,}
          | (?<![\w.']) (?: (?i: mr|mrs|ms|dr|prof|st|jr|sr|gen|col|lt|maj|sen|rep|vs|inc|corp|co|ltd|ft
                                |jan|feb|aug|sept?|oct|nov|dec|a\.m|p\.m|u\.s|u\.k|u\.n|u\.s\.a) \.
                          | \p{L} \. (?= \s+ \p{L})
                          | \d[\d,.-]* \. (?= \s+ [\p{Ll},;:]) )
        ) (*SKIP)(*FAIL)
        | [.?!] (?= [\s"')\]}*:;@(\[{] ) )re",
      Regex::Mode::Tokenizer);
  return split_words(kEnd.replace_all(text, "$0\n"), '\n');
}

}  // namespace shardtune::metrics
