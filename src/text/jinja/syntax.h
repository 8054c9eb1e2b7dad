#pragma once
// A parsed template.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/value.h"

namespace shardtune::text::jinja {

// Bounds every recursion over a template: nested tags, brackets, and chains such as a + b + c.
constexpr int kMaxSyntaxDepth = 200;

struct Node {
  // The comments list each kind's children.
  enum class Kind : uint8_t {
    Literal,      // none: its `value`
    Variable,     // none: its `name`
    List,         // items
    Tuple,        // items
    Dict,         // key, value, key, value...
    Attribute,    // object
    Index,        // object, index
    Slice,        // object, start, stop, step
    Keyword,      // the value of the argument, or the default of the parameter, `name`
    Call,         // function, arguments...
    Filter,       // subject, arguments...
    Test,         // subject, arguments...
    Not,          // operand
    Unary,        // operand
    Binary,       // left, right
    Compare,      // first, then a Keyword for each operator and the operand after it
    And,          // left, right
    Or,           // left, right
    Conditional,  // condition, value, other value
    Capture,      // a Body, whose output is the value

    Body,        // statements
    Output,      // value
    If,          // condition, Body, condition, Body...
    For,         // target, items, condition, Body, the Body for no items
    Set,         // target, value
    Macro,       // a Keyword for each parameter, Capture
    Generation,  // Body
    Break,
    Continue,
  };

  Kind kind = Kind::Literal;
  int line = 0;
  int height = 1;
  std::string name;  // of a variable, attribute, filter, test, macro or operator
  Value value;
  std::vector<Node> children;

  const Node& operator[](size_t index) const { return children[index]; }
};

// Returns a Body. Refuses a mistake, or a tag that we lack, with its line.
Node parse(std::string_view source);

}  // namespace shardtune::text::jinja
