// The input is a template, and then perhaps a form feed and the JSON of its messages.

#include "target.h"
#include "text/chat/messages.h"
#include "text/jinja/evaluator.h"
#include "text/json.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

void render_template(std::string_view input) {
  static const Value kVariables = parse_json(R"({
      "n": 7, "s": " héllo, Wörld\n", "xs": [3, 1, 2], "huge": 100000000000000000000,
      "d": {"b": 1.5, "a": [true, null, "it's"], "items": {}}, "tools": [{"name": "f"}],
      "people": [{"name": "Bo", "age": 30}, {"name": "al", "age": 4, "pet": {"kind": "cat"}}],
      "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]})");
  const size_t end = input.find('\f');
  const Value variables =
      end == std::string_view::npos
          ? kVariables
          : kVariables.with("messages",
                            Value(read_chat({std::string(input.substr(end + 1))}).messages));
  const jinja::Rendering rendering =
      jinja::render(jinja::parse(input.substr(0, end)), variables, {.tm_mday = 1},
                    {.work = 1 << 19, .output_bytes = 1 << 16});
  ST_ASSERT(is_utf8(rendering.text));
  for (const auto& spans : {rendering.generations, rendering.iterations}) {
    for (const auto& span : spans) {
      ST_ASSERT(span.begin < span.end && span.end <= rendering.text.size());
    }
  }
}

}  // namespace
}  // namespace shardtune::text

ST_FUZZ_TARGET(shardtune::text::render_template)
