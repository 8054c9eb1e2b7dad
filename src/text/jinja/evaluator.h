#pragma once
// Runs a parsed template, and notes which parts of it wrote which parts of the output.

#include <ctime>
#include <string>
#include <vector>

#include "text/jinja/syntax.h"

namespace shardtune::text::jinja {

struct Limits {
  size_t work = size_t{1} << 29;  // see Budget
  size_t output_bytes = size_t{16} << 20;
};

struct Rendering {
  struct Span {
    size_t begin;
    size_t end;
    const void* item = nullptr;  // the identity of the dict that a loop was at
  };

  std::string text;
  std::vector<Span> generations;  // from {% generation %} blocks
  std::vector<Span> iterations;   // from turns of loops over dicts, if they wrote anything
};

// `variables` is a dict. Refusals give the line.
Rendering render(const Node& body, const Value& variables, const std::tm& today,
                 const Limits& limits = {});

}  // namespace shardtune::text::jinja
