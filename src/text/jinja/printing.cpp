#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/budget.h"
#include "text/jinja/operators.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

using Kind = Value::Kind;

std::string number_text(const Value& number) {
  if (number.is(Kind::HugeInteger)) return std::string(number.name());
  if (number.is(Kind::Integer)) return std::to_string(number.integer());
  if (std::isnan(number.number())) return "nan";
  // fmt chooses digits and exponents as Python does, but leaves ".0" out.
  const std::string digits = fmt::format("{}", number.number());
  return digits.find_first_of(".ei") == std::string::npos ? digits + ".0" : digits;
}

// `escaped` has the characters that a backslash and their letter in `letters` stand for.
// `spell` gives the escape for any other character that needs one, or else nothing.
template <typename Spell>
void append_quoted(std::string& out, std::string_view text, char quote, std::string_view escaped,
                   std::string_view letters, Spell spell) {
  Budget::spend(text.size());
  out += quote;
  for (size_t i = 0; i < text.size();) {
    const Char next = char_at(text, i);
    const size_t known = escaped.find(text[i]);
    if (text[i] == quote || known != std::string_view::npos) {
      out += {'\\', text[i] == quote ? quote : letters[known]};
    } else if (const std::string escape = spell(next.code); !escape.empty()) {
      append(out, escape);
    } else {
      out += text.substr(i, next.size);
    }
    i += next.size;
  }
  out += quote;
}

void append_python_string(std::string& out, std::string_view text) {
  const auto has = [&](char letter) { return text.find(letter) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  append_quoted(out, text, quote, "\\\n\r\t", "\\nrt", [](uint32_t code) {
    if (is_printable(code)) return std::string();
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
}

void append_json_string(std::string& out, std::string_view text, bool ensure_ascii) {
  append_quoted(out, text, '"', "\\\n\r\t\b\f", "\\nrtbf", [&](uint32_t code) {
    if (code >= 0x20 && (code < 0x7F || !ensure_ascii)) return std::string();
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  });
}

// Python's repr.
void append_python(std::string& out, const Value& value) {
  Budget::spend(kStepCost);
  const char* separator = "";
  switch (value.kind()) {
    case Kind::Undefined:
      return append(out, "Undefined");
    case Kind::None:
      return append(out, "None");
    case Kind::Bool:
      return append(out, value.is_true() ? "True" : "False");
    case Kind::Integer:
    case Kind::Float:
    case Kind::HugeInteger:
      return append(out, number_text(value));
    case Kind::String:
      return append_python_string(out, value.string());
    case Kind::List:
    case Kind::Tuple:
      out += value.is(Kind::List) ? '[' : '(';
      for (const Value& item : value.items()) {
        out += std::exchange(separator, ", ");
        append_python(out, item);
      }
      return append(out, value.is(Kind::List) ? "]" : value.items().size() == 1 ? ",)" : ")");
    case Kind::Dict:
      out += '{';
      for (const auto& [key, item] : value.entries()) {
        out += std::exchange(separator, ", ");
        append_python(out, key);
        out += ": ";
        append_python(out, item);
      }
      return append(out, "}");
    default:
      refuse("printing {} is not supported", describe(value.kind()));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, int depth) {
    Budget::spend(kStepCost);
    if (value.is_string()) {
      append_json_string(out, value.string(), style_.ensure_ascii);
    } else if (value.is(Kind::List) || value.is(Kind::Tuple)) {
      write_all("[]", value.items(), depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is_dict()) {
      write_dict(value.entries(), depth);
    } else {
      append(out, scalar(value));
    }
  }

  std::string out;

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::None)) return "null";
    if (value.is(Kind::Bool)) return value.is_true() ? "true" : "false";
    if (!value.is_number() && !value.is(Kind::HugeInteger)) value.refuse_as("a JSON value");
    const std::string text = number_text(value);
    return text == "nan" ? "NaN" : text == "inf" ? "Infinity" : text == "-inf" ? "-Infinity" : text;
  }

  void write_dict(Entries entries, int depth) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return is_less(a.first, b.first); });
    }
    write_all("{}", entries, depth, [&](const auto& entry) {
      const Value& key = entry.first;
      append_json_string(out, key.is_string() ? key.string() : scalar(key), style_.ensure_ascii);
      append(out, style_.key_separator);
      write(entry.second, depth + 1);
    });
  }

  template <typename Parts, typename WritePart>
  void write_all(std::string_view brackets, const Parts& parts, int depth, WritePart write_part) {
    out += brackets[0];
    for (size_t i = 0; i < parts.size(); ++i) {
      if (i > 0) append(out, style_.item_separator);
      start_line(depth + 1);
      write_part(parts[i]);
    }
    if (!parts.empty()) start_line(depth);
    out += brackets[1];
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    out += '\n';
    for (int i = 0; i < depth; ++i) append(out, *style_.indent);
  }

  const JsonStyle& style_;
};

}  // namespace

void append(std::string& text, std::string_view more) {
  Budget::spend(more.size() + 1);
  text += more;
}

std::string to_text(const Value& value) {
  std::string text;
  if (value.is_string()) {
    append(text, value.string());
  } else if (value.is_defined()) {
    append_python(text, value);
  }
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace shardtune::text::jinja
