#include "text/jinja/evaluator.h"

#include <algorithm>

#include "core/error.h"
#include "text/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace shardtune::text::jinja {
namespace {

constexpr int kMaxCallDepth = 1000;  // in nodes, over all the macros that are running
constexpr size_t kNoScope = SIZE_MAX;

enum class Flow : uint8_t { Next, Break, Continue };

struct Scope {
  size_t parent;
  std::vector<std::pair<std::string_view, Value>> variables;
  const Items* loop_items = nullptr;  // `loop` is made from these when it is first read
  int64_t loop_index = 0;
};

Value loop_state(const Items& items, int64_t index) {
  const int64_t size = std::ssize(items);
  return Value(Entries{{Value("index0"), Value(index)},
                       {Value("first"), Value(index == 0)},
                       {Value("last"), Value(index == size - 1)},
                       {Value("index"), Value(index + 1)},
                       {Value("length"), Value(size)},
                       {Value("revindex"), Value(size - index)},
                       {Value("revindex0"), Value(size - index - 1)},
                       {Value("previtem"), index > 0 ? items[index - 1] : Value()},
                       {Value("nextitem"), index + 1 < size ? items[index + 1] : Value()}});
}

// A refusal abandons the evaluator, so nothing here needs to unwind.
class Evaluator {
 public:
  Evaluator(const Value& variables, const std::tm& today, const Limits& limits)
      : variables_(variables), today_(today), limits_(limits) {}

  Rendering run(const Node& body) {
    const Budget budget(limits_.work, "the template does too much work; look for a runaway loop");
    try {
      execute_in_scope(body);
    } catch (const InputError& error) {
      refuse("line {}: {}", line_, error.what());
    }
    return std::move(rendering_);
  }

 private:
  void enter(const Node& node) {
    Budget::spend(kStepCost + node.name.size());
    if (++depth_ > kMaxCallDepth) refuse("macros call each other too deeply");
  }

  // Variables.

  size_t innermost() const { return scopes_.empty() ? kNoScope : scopes_.size() - 1; }

  void define(std::string_view name, Value value) {
    auto& variables = scopes_.back().variables;
    Budget::spend(variables.size(), name.size());
    for (auto& [known, old] : variables) {
      if (known != name) continue;
      old = std::move(value);
      return;
    }
    variables.emplace_back(name, std::move(value));
  }

  Value look_up(const std::string& name) {
    for (size_t i = innermost(); i != kNoScope; i = scopes_[i].parent) {
      Scope& scope = scopes_[i];
      Budget::spend(scope.variables.size() + 1, name.size());
      for (const auto& [known, value] : scope.variables) {
        if (known == name) return value;
      }
      if (scope.loop_items != nullptr && name == "loop") {
        return scope.variables.emplace_back("loop", loop_state(*scope.loop_items, scope.loop_index))
            .second;
      }
    }
    if (variables_[name].is_defined()) return variables_[name];
    if (is_global_function(name)) return Value::function(name, -1);
    return Value(name, Value::Kind::Undefined);
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Node::Kind::Variable) return define(target.name, std::move(value));
    if (target.kind == Node::Kind::Attribute) return evaluate(target[0]).assign(target.name, value);
    const Items parts = iterate(value);
    if (parts.size() != target.children.size()) {
      refuse("cannot unpack {} values into {} names", parts.size(), target.children.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) assign(target[i], parts[i]);
  }

  // Statements.

  Flow execute_in_scope(const Node& body) {
    scopes_.push_back({innermost()});
    const Flow flow = execute(body);
    scopes_.pop_back();
    return flow;
  }

  Flow execute(const Node& node) {
    enter(node);
    line_ = node.line;
    const Flow flow = dispatch_statement(node);
    --depth_;
    return flow;
  }

  Flow dispatch_statement(const Node& node) {
    switch (node.kind) {
      case Node::Kind::Body:
        for (const Node& statement : node.children) {
          if (const Flow flow = execute(statement); flow != Flow::Next) return flow;
        }
        break;
      case Node::Kind::Output:
        write(evaluate(node[0]));
        break;
      case Node::Kind::If:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (evaluate(node[i]).is_true()) return execute(node[i + 1]);
        }
        break;
      case Node::Kind::For:
        return run_loop(node);
      case Node::Kind::Set:
        assign(node[0], evaluate(node[1]));
        break;
      case Node::Kind::Macro:
        define(node.name, Value::function(node.name, std::ssize(macros_)));
        macros_.emplace_back(&node, innermost());
        break;
      case Node::Kind::Generation: {
        const size_t begin = out_->size();
        execute_in_scope(node[0]);
        note(rendering_.generations, begin, nullptr);
        break;
      }
      default:
        return node.kind == Node::Kind::Break ? Flow::Break : Flow::Continue;
    }
    return Flow::Next;
  }

  void write(const Value& value) {
    if (value.is_string()) {
      append(*out_, value.string());
    } else {
      append(*out_, to_text(value));
    }
    if (out_->size() > limits_.output_bytes) {
      refuse("the template writes over {} bytes", limits_.output_bytes);
    }
  }

  // Where a macro's or a set block's output ends up is not known.
  void note(std::vector<Rendering::Span>& spans, size_t begin, const void* item) const {
    if (out_ == &rendering_.text && begin < out_->size())
      spans.push_back({begin, out_->size(), item});
  }

  Flow run_loop(const Node& loop) {
    Items items = iterate(evaluate(loop[1]));
    scopes_.push_back({innermost()});
    std::erase_if(items, [&](const Value& item) {
      assign(loop[0], item);
      return !evaluate(loop[2]).is_true();
    });
    scopes_.back().loop_items = &items;
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      scopes_.back().variables.clear();
      scopes_.back().loop_index = i;
      assign(loop[0], items[i]);
      const size_t begin = out_->size();
      const Flow flow = execute(loop[3]);
      if (items[i].is_dict()) note(rendering_.iterations, begin, items[i].identity());
      if (flow == Flow::Break) break;
    }
    scopes_.pop_back();
    return items.empty() ? execute_in_scope(loop[4]) : Flow::Next;
  }

  // Expressions.

  Value evaluate(const Node& node) {
    enter(node);
    line_ = node.line;
    Value value = dispatch_expression(node);
    --depth_;
    return value;
  }

  Items evaluate_children(const Node& node) {
    Items values;
    for (const Node& child : node.children) values.push_back(evaluate(child));
    return values;
  }

  Value dispatch_expression(const Node& node) {
    switch (node.kind) {
      case Node::Kind::Literal:
        return node.value;
      case Node::Kind::Variable:
        return look_up(node.name);
      case Node::Kind::Not:
        return Value(!evaluate(node[0]).is_true());
      case Node::Kind::And:
      case Node::Kind::Or: {
        Value left = evaluate(node[0]);
        return left.is_true() == (node.kind == Node::Kind::And) ? evaluate(node[1]) : left;
      }
      case Node::Kind::Conditional:
        return evaluate(node[evaluate(node[0]).is_true() ? 1 : 2]);
      case Node::Kind::Compare:
        return Value(compare_chain(node));
      case Node::Kind::Call:
        return call(node);
      case Node::Kind::Filter:
      case Node::Kind::Test: {
        const Value subject = evaluate(node[0]);
        if (node.kind == Node::Kind::Filter)
          return apply_filter(node.name, subject, arguments_of(node));
        return Value(apply_test(node.name, subject, arguments_of(node)));
      }
      case Node::Kind::Capture:
        return capture(node[0]);
      default:
        return combine(node, evaluate_children(node));
    }
  }

  // The expressions that need all of their children's values.
  static Value combine(const Node& node, Items values) {
    switch (node.kind) {
      case Node::Kind::List:
        return Value(std::move(values));
      case Node::Kind::Tuple:
        return Value(std::move(values), Value::Kind::Tuple);
      case Node::Kind::Dict: {
        Entries entries;
        for (size_t i = 0; i < values.size(); i += 2)
          entries.emplace_back(values[i], values[i + 1]);
        return Value(std::move(entries));
      }
      case Node::Kind::Attribute:
        return get_attribute(values[0], node.name);
      case Node::Kind::Index:
        return get_item(values[0], values[1]);
      case Node::Kind::Slice:
        return get_slice(values[0], values[1], values[2], values[3]);
      case Node::Kind::Unary:
        if (!values[0].is_number()) values[0].refuse_as("a number");
        return apply_binary("*", Value(int64_t{node.name == "-" ? -1 : 1}), values[0]);
      default:
        for (const Node& operand : node.children) {
          if (node.name == "+" && operand.kind == Node::Kind::Filter && operand.name == "safe") {
            refuse("'+' on text marked safe is not supported: Jinja would escape the other side");
          }
        }
        return apply_binary(node.name, values[0], values[1]);
    }
  }

  bool compare_chain(const Node& node) {
    Value left = evaluate(node[0]);
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = evaluate(node[i][0]);
      if (!compare(node[i].name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& body) {
    std::string text;
    std::string* outer = std::exchange(out_, &text);
    execute_in_scope(body);
    out_ = outer;
    return Value(std::move(text));
  }

  Arguments arguments_of(const Node& call) {
    Arguments arguments;
    for (size_t i = 1; i < call.children.size(); ++i) {
      if (call[i].kind == Node::Kind::Keyword && call[i].name == "**") {
        const Value named = evaluate(call[i][0]);
        Budget::spend(named.entries().size(), kStepCost);
        arguments.named.insert(arguments.named.end(), named.entries().begin(),
                               named.entries().end());
      } else if (call[i].kind == Node::Kind::Keyword) {
        arguments.named.emplace_back(Value(call[i].name), evaluate(call[i][0]));
      } else {
        arguments.positional.push_back(evaluate(call[i]));
      }
    }
    return arguments;
  }

  Value call(const Node& node) {
    if (node[0].kind == Node::Kind::Attribute) {
      const Value object = evaluate(node[0][0]);
      return call_method(node[0].name, object, arguments_of(node));
    }
    const Value function = evaluate(node[0]);
    if (!function.is(Value::Kind::Function) && function.is_defined())
      function.refuse_as("a function");
    if (!function.is_defined() || function.function_handle() < 0) {
      return call_global_function(function.name(), arguments_of(node), today_);
    }
    const auto [macro, scope] = macros_[function.function_handle()];
    return call_macro(*macro, scope, arguments_of(node));
  }

  // A macro sees the scope that defined it, not its caller's.
  Value call_macro(const Node& macro, size_t scope, const Arguments& arguments) {
    std::vector<std::string_view> names;
    for (size_t i = 0; i + 1 < macro.children.size(); ++i) names.emplace_back(macro[i].name);
    const Items values = arguments.bind(names);
    scopes_.push_back({scope < scopes_.size() ? scope : 0});
    for (size_t i = 0; i < names.size(); ++i) {
      const bool given = i < arguments.positional.size() || values[i].is_defined();
      define(names[i], given ? values[i] : evaluate(macro[i][0]));
    }
    Value output = evaluate(macro.children.back());
    scopes_.pop_back();
    return output;
  }

  const Value& variables_;
  const std::tm& today_;
  const Limits& limits_;
  Rendering rendering_;
  std::string* out_ = &rendering_.text;
  std::vector<Scope> scopes_;
  std::vector<std::pair<const Node*, size_t>> macros_;  // with their scopes, by function handle
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Rendering render(const Node& body, const Value& variables, const std::tm& today,
                 const Limits& limits) {
  return Evaluator(variables, today, limits).run(body);
}

}  // namespace shardtune::text::jinja
