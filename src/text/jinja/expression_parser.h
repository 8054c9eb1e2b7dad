#pragma once
// Parses what stands inside tags, with Jinja's precedence.

#include <initializer_list>
#include <utility>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace shardtune::text::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

 protected:
  using Kind = Node::Kind;

  // Counts one level of recursion for as long as it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  Node expression();
  // One or more, with commas between them. In a for tag, "if" starts no conditional.
  Node tuple(bool conditionals = true);
  // One filter, without its bar.
  Node filter(Node subject);

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // Whether a name or symbol with this text is next.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string expect_name();
  [[noreturn]] void stop(std::string_view cause) const;
  [[noreturn]] void stop_expecting(std::string_view what) const;

  template <typename... Children>
  Node node(Kind kind, std::string_view name = "", Children... children) const {
    Node made{.kind = kind, .line = tokens_[next_ - (next_ > 0 ? 1 : 0)].line};
    made.name = name;
    (add(made, std::move(children)), ...);
    return made;
  }
  Node literal(Value value) const;
  void add(Node& parent, Node child) const;

 private:
  Node chain(Kind kind, std::initializer_list<std::string_view> operators,
             Node (ExpressionParser::*operand)());
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node sum();
  Node concatenation();
  Node product();
  Node power();
  Node filtered();
  Node unary();
  Node postfix(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  Node with_arguments(Node call);
  Node primary();
  Node number();
  Node collection(Kind kind, std::string_view close);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace shardtune::text::jinja
