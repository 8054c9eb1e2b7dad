// Parses tags, and the text between them.

#include <algorithm>

#include "core/error.h"
#include "text/jinja/expression_parser.h"

namespace shardtune::text::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Statements, up to a tag with one of these names, which is left next. With none, up to the end.
  Node body(std::initializer_list<std::string_view> ends) {
    const Nested nested(*this);
    Node statements = node(Kind::Body);
    while (peek().kind != Token::Kind::End) {
      if (accept("{{")) {
        add(statements, node(Kind::Output, "", tuple()));
        expect("}}");
      } else if (accept("{%")) {
        if (std::any_of(ends.begin(), ends.end(), [&](auto end) { return at(end); })) {
          return statements;
        }
        add(statements, statement());
        expect("%}");
      } else {
        add(statements, node(Kind::Output, "", literal(Value(take().text))));
      }
    }
    if (ends.size() > 0) stop_expecting(fmt::format("'{}'", *ends.begin()));
    return statements;
  }

 private:
  // Closes the current tag first.
  Node block(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect("%}");
    return body(ends);
  }

  // A block that no break or continue may leave, with its end.
  Node closed_block(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node statements = block({end});
    in_loop_ = in_loop;
    take();
    return statements;
  }

  Node statement() {
    const std::string tag = expect_name();
    if (tag == "if") return if_tag();
    if (tag == "for") return for_tag();
    if (tag == "set") return set_tag();
    if (tag == "macro") return macro_tag();
    if (tag == "filter") return node(Kind::Output, "", filtered_block(filter({}), "endfilter"));
    if (tag == "generation") return node(Kind::Generation, "", closed_block("endgeneration"));
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) stop(fmt::format("'{}' is outside a loop", tag));
      return node(tag == "break" ? Kind::Break : Kind::Continue);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      stop(fmt::format("'{}' matches no open tag", tag));
    }
    stop(fmt::format("the tag '{}' is not supported", tag));
  }

  Node if_tag() {
    Node branches = node(Kind::If);
    do {
      add(branches, tuple());
      add(branches, block({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) {
      add(branches, literal(Value(true)));
      add(branches, block({"endif"}));
    }
    take();
    return branches;
  }

  Node for_tag() {
    Node loop = node(Kind::For, "", target());
    expect("in");
    add(loop, tuple(false));
    add(loop, accept("if") ? expression() : literal(Value(true)));
    if (at("recursive")) stop("a recursive loop is not supported");
    const bool in_loop = std::exchange(in_loop_, true);
    add(loop, block({"endfor", "else"}));
    in_loop_ = in_loop;
    add(loop, accept("else") ? block({"endfor"}) : node(Kind::Body));
    take();
    return loop;
  }

  Node set_tag() {
    Node assigned = target();
    if (assigned.kind == Kind::Variable && accept(".")) {
      assigned = node(Kind::Attribute, expect_name(), std::move(assigned));
    }
    Node assignment = node(Kind::Set, "", std::move(assigned));
    add(assignment, accept("=") ? tuple() : filtered_block({}, "endset"));
    return assignment;
  }

  // Reads any further filters, then the block whose output is the innermost one's subject.
  Node filtered_block(Node filters, std::string_view end) {
    while (accept("|")) filters = filter(std::move(filters));
    Node captured = node(Kind::Capture, "", closed_block(end));
    const int height = filters.height + captured.height;
    if (height >= kMaxSyntaxDepth) stop("the template nests too deep");
    Node* subject = &filters;
    while (subject->kind == Kind::Filter) subject = subject->children.data();
    *subject = std::move(captured);
    filters.height = height;
    return filters;
  }

  Node macro_tag() {
    Node macro = node(Kind::Macro, expect_name());
    expect("(");
    while (!at(")")) {
      const std::string parameter = expect_name();
      add(macro, node(Kind::Keyword, parameter, accept("=") ? expression() : literal({})));
      if (!accept(",")) break;
    }
    expect(")");
    add(macro, node(Kind::Capture, "", closed_block("endmacro")));
    return macro;
  }

  // A name, or several to unpack into.
  Node target() {
    const Nested nested(*this);
    Node names = node(Kind::Tuple);
    do {
      const bool grouped = accept("(");
      add(names, grouped ? target() : node(Kind::Variable, expect_name()));
      if (grouped) expect(")");
    } while (accept(","));
    return names.children.size() == 1 ? std::move(names.children[0]) : std::move(names);
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  constexpr size_t kMaxTemplateBytes = 1 << 20;
  if (source.size() > kMaxTemplateBytes) refuse("it is longer than 1 MiB; is it a template?");
  return Parser(lex(source)).body({});
}

}  // namespace shardtune::text::jinja
