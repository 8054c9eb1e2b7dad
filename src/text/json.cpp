#include "text/json.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

// Receives the parser's events. An object's keys and values alternate until it closes.
class Builder final : public nlohmann::json::json_sax_t {
 public:
  Value result() { return std::move(open_.front().front()); }

  bool null() override { return add(Value::none()); }
  bool boolean(bool flag) override { return add(Value(flag)); }
  bool number_integer(int64_t number) override { return add(Value(number)); }
  bool number_unsigned(uint64_t number) override {
    if (number > INT64_MAX) return add(Value(std::to_string(number), Value::Kind::HugeInteger));
    return add(Value(static_cast<int64_t>(number)));
  }
  bool number_float(double number, const std::string& digits) override {
    if (digits.find_first_of(".eE") != std::string::npos) return add(Value(number));
    return add(Value(digits, Value::Kind::HugeInteger));
  }
  bool string(std::string& text) override { return add(Value(text)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }

  bool start_array(size_t /*size*/) override {
    if (open_.size() > kMaxValueDepth) refuse("JSON nests more than {} deep", kMaxValueDepth);
    open_.emplace_back().reserve(2);
    return true;
  }
  bool end_array() override { return add(Value(close())); }
  bool start_object(size_t size) override { return start_array(size); }
  bool end_object() override {
    Items parts = close();
    Entries entries;
    entries.reserve(parts.size() / 2);
    for (size_t i = 0; i < parts.size(); i += 2) {
      entries.emplace_back(std::move(parts[i]), std::move(parts[i + 1]));
    }
    return add(Value(std::move(entries)));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();
    refuse("not valid JSON: {}", repair_utf8(message.substr(message.find("] ") + 2, 200)));
  }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_{1};
};

}  // namespace

Value parse_json(std::string_view json) {
  Builder builder;
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.result();
}

Value read_json_object(const Path& path) {
  if (!std::filesystem::exists(path)) return Value(Entries());
  const std::string contents = read_file(path);
  try {
    Value object = parse_json(to_strict_json(contents));
    if (!object.is_dict()) object.refuse_as("an object");
    return object;
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

}  // namespace shardtune::text
