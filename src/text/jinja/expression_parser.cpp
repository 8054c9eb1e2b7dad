#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace shardtune::text::jinja {

ExpressionParser::Nested::Nested(ExpressionParser& parser) : depth_(parser.depth_) {
  if (depth_ == kMaxSyntaxDepth) {
    parser.stop(fmt::format("the template nests more than {} deep", kMaxSyntaxDepth));
  }
  ++depth_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  next_ = std::min(next_ + 1, tokens_.size() - 1);
  return token;
}

bool ExpressionParser::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::Name || token.kind == Token::Kind::Symbol) &&
         token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) stop_expecting(fmt::format("'{}'", text));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Token::Kind::Name) stop_expecting("a name");
  return take().text;
}

void ExpressionParser::stop(std::string_view cause) const {
  refuse("line {}: {}", peek().line, cause);
}

void ExpressionParser::stop_expecting(std::string_view what) const {
  const bool ended = peek().kind == Token::Kind::End;
  stop(fmt::format("expected {} but found {}", what, ended ? "the end" : "'" + peek().text + "'"));
}

Node ExpressionParser::literal(Value value) const {
  Node made = node(Kind::Literal);
  made.value = std::move(value);
  return made;
}

void ExpressionParser::add(Node& parent, Node child) const {
  if (child.height == kMaxSyntaxDepth) {
    stop(fmt::format("the template nests more than {} deep", kMaxSyntaxDepth));
  }
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::tuple(bool conditionals) {
  const auto item = [&] { return conditionals ? expression() : disjunction(); };
  Node first = item();
  if (!at(",")) return first;
  Node items = node(Kind::Tuple, "", std::move(first));
  while (accept(",") && !at(")") && !at("%}") && !at("}}")) add(items, item());
  return items;
}

Node ExpressionParser::expression() {
  const Nested nested(*this);
  Node value = disjunction();
  while (accept("if")) {
    Node condition = disjunction();
    Node otherwise = accept("else") ? expression() : literal({});
    value =
        node(Kind::Conditional, "", std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Node ExpressionParser::chain(Kind kind, std::initializer_list<std::string_view> operators,
                             Node (ExpressionParser::*operand)()) {
  Node left = (this->*operand)();
  while (std::any_of(operators.begin(), operators.end(), [&](auto name) { return at(name); })) {
    Node joined = node(kind, take().text, std::move(left));
    add(joined, (this->*operand)());
    left = std::move(joined);
  }
  return left;
}

Node ExpressionParser::disjunction() {
  return chain(Kind::Or, {"or"}, &ExpressionParser::conjunction);
}

Node ExpressionParser::conjunction() {
  return chain(Kind::And, {"and"}, &ExpressionParser::negation);
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return node(Kind::Not, "", negation());
}

Node ExpressionParser::comparison() {
  Node compared = node(Kind::Compare, "", sum());
  while (at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in") ||
         (at("not") && at("in", 1))) {
    const std::string_view name = accept("not") ? "not in" : std::string_view(peek().text);
    take();
    add(compared, node(Kind::Keyword, name, sum()));
  }
  return compared.children.size() == 1 ? std::move(compared.children[0]) : std::move(compared);
}

Node ExpressionParser::sum() {
  return chain(Kind::Binary, {"+", "-"}, &ExpressionParser::concatenation);
}

Node ExpressionParser::concatenation() {
  return chain(Kind::Binary, {"~"}, &ExpressionParser::product);
}

Node ExpressionParser::product() {
  return chain(Kind::Binary, {"*", "/", "//", "%"}, &ExpressionParser::power);
}

Node ExpressionParser::power() { return chain(Kind::Binary, {"**"}, &ExpressionParser::filtered); }

Node ExpressionParser::filtered() {
  Node subject = unary();
  while (at("|") || at("is")) {
    subject = take().text == "|" ? filter(std::move(subject)) : test(std::move(subject));
  }
  return subject;
}

Node ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nested nested(*this);
  const std::string& sign = take().text;
  return node(Kind::Unary, sign, unary());
}

Node ExpressionParser::filter(Node subject) {
  Node call = node(Kind::Filter, expect_name(), std::move(subject));
  return accept("(") ? with_arguments(std::move(call)) : std::move(call);
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node call = node(Kind::Test, expect_name(), std::move(subject));
  const bool operand_follows = peek().kind != Token::Kind::Symbol || at("[") || at("{");
  if (accept("(")) {
    call = with_arguments(std::move(call));
  } else if (operand_follows && !at("and") && !at("or") && !at("else") && !at("if")) {
    add(call, postfix(primary()));
  }
  return negated ? node(Kind::Not, "", std::move(call)) : std::move(call);
}

Node ExpressionParser::postfix(Node subject) {
  while (true) {
    if (accept("(")) {
      subject = with_arguments(node(Kind::Call, "", std::move(subject)));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().kind == Token::Kind::Number) {
      subject = node(Kind::Index, "", std::move(subject), number());
    } else {
      subject = node(Kind::Attribute, expect_name(), std::move(subject));
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return at(":") || at("]") ? literal(Value::none()) : expression(); };
  if (at("]")) stop_expecting("an index");
  Node indexed = node(Kind::Index, "", std::move(subject), bound());
  if (accept(":")) {
    indexed.kind = Kind::Slice;
    add(indexed, bound());
    accept(":");
    add(indexed, bound());
  }
  expect("]");
  return indexed;
}

Node ExpressionParser::with_arguments(Node call) {
  while (!at(")")) {
    if (at("*")) stop("unpacking arguments with * is not supported");
    if (accept("**")) {
      add(call, node(Kind::Keyword, "**", expression()));
    } else if (at("=", 1)) {
      const std::string name = expect_name();
      take();
      add(call, node(Kind::Keyword, name, expression()));
    } else {
      add(call, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(Value(true));
  if (accept("false") || accept("False")) return literal(Value(false));
  if (accept("none") || accept("None")) return literal(Value::none());
  if (peek().kind == Token::Kind::Name) return node(Kind::Variable, take().text);
  if (peek().kind == Token::Kind::Number) return number();
  if (peek().kind == Token::Kind::String) {
    std::string text;
    while (peek().kind == Token::Kind::String) text += take().text;
    return literal(Value(std::move(text)));
  }
  if (accept("[")) return collection(Kind::List, "]");
  if (accept("{")) return collection(Kind::Dict, "}");
  if (!accept("(")) stop_expecting("a value");
  Node inner = at(")") ? node(Kind::Tuple) : tuple();
  expect(")");
  return inner;
}

Node ExpressionParser::number() {
  const std::string& digits = peek().text;
  const auto read = [&](auto number) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
      stop(fmt::format("the number {} is out of range", digits));
    }
    take();
    return literal(Value(number));
  };
  return digits.find_first_of(".eE") == std::string::npos ? read(int64_t{}) : read(double{});
}

Node ExpressionParser::collection(Kind kind, std::string_view close) {
  Node items = node(kind);
  while (!at(close)) {
    add(items, expression());
    if (kind == Kind::Dict) {
      expect(":");
      add(items, expression());
    }
    if (!accept(",")) break;
  }
  expect(close);
  return items;
}

}  // namespace shardtune::text::jinja
