#include "io/weights/pickle.h"

#include <algorithm>
#include <map>
#include <utility>

namespace shardtune {
namespace {

using Kind = PickleValue::Kind;

// The largest models take some twenty values for each of 100,000 tensors.
constexpr int64_t kMaxInstructions = 8'000'000;

enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  PersistentId = 'Q',
  Reduce = 'R',
  String4 = 'T',
  String1 = 'U',
  Unicode4 = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  Get1 = 'h',
  Get4 = 'j',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  True = 0x88,
  False = 0x89,
  Long1 = 0x8a,
  Unicode1 = 0x8c,
  EmptySet = 0x8f,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

class Decoder {
 public:
  Decoder(ByteReader& reader, const std::vector<std::string_view>& allowed,
          std::deque<PickleValue>& values)
      : reader_(reader), allowed_(allowed), values_(values) {}

  const PickleValue* run() {
    for (int64_t count = 0; count < kMaxInstructions; ++count) {
      const auto opcode = reader_.read<Opcode>();
      if (opcode == Opcode::Stop) return pop(1)[0];
      if (!push_constant(opcode) && !combine(opcode) && !keep_books(opcode)) {
        refuse("{}: it is damaged, or holds more than tensors (pickle opcode {:#04x})",
               reader_.source(), static_cast<int>(opcode));
      }
    }
    reader_.refuse_damage("its pickle is too long");
  }

 private:
  // clang-format off
  bool push_constant(Opcode opcode) {
    switch (opcode) {
      case Opcode::None: push({}); break;
      case Opcode::Float: reader_.take(8); push({}); break;
      case Opcode::True: push({Kind::Integer, 1}); break;
      case Opcode::False: push({Kind::Integer, 0}); break;
      case Opcode::Int1: push({Kind::Integer, reader_.read<uint8_t>()}); break;
      case Opcode::Int2: push({Kind::Integer, reader_.read<uint16_t>()}); break;
      case Opcode::Int4: push({Kind::Integer, reader_.read<int32_t>()}); break;
      case Opcode::Long1: push_long(reader_.take(reader_.read<uint8_t>())); break;
      case Opcode::String1:
      case Opcode::Unicode1: push_text(reader_.read<uint8_t>()); break;
      case Opcode::String4:
      case Opcode::Unicode4: push_text(reader_.read<uint32_t>()); break;
      case Opcode::EmptyTuple:
      case Opcode::EmptyList:
      case Opcode::EmptySet: push({Kind::Sequence}); break;
      case Opcode::EmptyDict: push({Kind::Dictionary}); break;
      case Opcode::Global: push_global(reader_.line()); break;
      default: return false;
    }
    return true;
  }

  bool combine(Opcode opcode) {
    switch (opcode) {
      case Opcode::Tuple: push({.kind = Kind::Sequence, .items = pop_marked()}); break;
      case Opcode::Tuple1: push({.kind = Kind::Sequence, .items = pop(1)}); break;
      case Opcode::Tuple2: push({.kind = Kind::Sequence, .items = pop(2)}); break;
      case Opcode::Tuple3: push({.kind = Kind::Sequence, .items = pop(3)}); break;
      case Opcode::Append: extend(Kind::Sequence, pop(1)); break;
      case Opcode::Appends: extend(Kind::Sequence, pop_marked()); break;
      case Opcode::SetItem: extend(Kind::Dictionary, pop(2)); break;
      case Opcode::SetItems: extend(Kind::Dictionary, pop_marked()); break;
      case Opcode::PersistentId: push({.kind = Kind::Persistent, .items = pop(1)}); break;
      case Opcode::StackGlobal: push_global(pop(2)); break;
      case Opcode::Reduce:
      case Opcode::NewObject: push_call(pop(2)); break;
      case Opcode::Build: pop(1); break;  // Attributes, such as a state dict's _metadata.
      default: return false;
    }
    return true;
  }

  bool keep_books(Opcode opcode) {
    switch (opcode) {
      case Opcode::Protocol: reader_.take(1); break;
      case Opcode::Frame: reader_.take(8); break;
      case Opcode::Mark: marks_.push_back(stack_.size()); break;
      case Opcode::Put1: remember(reader_.read<uint8_t>()); break;
      case Opcode::Put4: remember(reader_.read<uint32_t>()); break;
      case Opcode::Memoize: remember(memo_.size()); break;
      case Opcode::Get1: recall(reader_.read<uint8_t>()); break;
      case Opcode::Get4: recall(reader_.read<uint32_t>()); break;
      default: return false;
    }
    return true;
  }
  // clang-format on

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  void push_text(uint64_t bytes) { push({.kind = Kind::Text, .text = reader_.take(bytes)}); }

  void push_long(std::string_view bytes) {
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(value)));
    push({bytes.size() <= sizeof(value) ? Kind::Integer : Kind::Other, value});
  }

  void push_global(std::string_view module) { push_global(module, reader_.line()); }

  void push_global(const std::vector<PickleValue*>& module_and_name) {
    push_global(module_and_name[0]->text, module_and_name[1]->text);
  }

  void push_global(std::string_view module, std::string_view name) {
    const std::string path = fmt::format("{}.{}", module.substr(0, 80), name.substr(0, 80));
    const auto known = std::ranges::find(allowed_, path);
    if (known == allowed_.end()) {
      refuse(
          "{}: it asks for the Python object {}, and only plain tensors are read; use a "
          "safetensors copy of the model",
          reader_.source(), path);
    }
    push({.kind = Kind::Global, .text = *known});
  }

  void push_call(const std::vector<PickleValue*>& callee_and_arguments) {
    const PickleValue& callee = *callee_and_arguments[0];
    PickleValue* arguments = callee_and_arguments[1];
    if (callee.kind != Kind::Global) reader_.refuse_damage("its pickle calls a plain value");
    if (callee.text == "collections.OrderedDict") {
      push({Kind::Dictionary});
    } else {
      push({.kind = Kind::Call, .text = callee.text, .items = {arguments}});
    }
  }

  PickleValue& top() {
    if (stack_.empty()) reader_.refuse_damage("its pickle's stack is empty");
    return *stack_.back();
  }

  std::vector<PickleValue*> pop(size_t count) {
    if (count > stack_.size()) reader_.refuse_damage("its pickle's stack is empty");
    std::vector<PickleValue*> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<PickleValue*> pop_marked() {
    if (marks_.empty() || marks_.back() > stack_.size()) reader_.refuse_damage("a mark is missing");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(Kind kind, const std::vector<PickleValue*>& items) {
    PickleValue& container = top();
    if (container.kind != kind || (kind == Kind::Dictionary && items.size() % 2 != 0)) {
      reader_.refuse_damage("its pickle adds items to a plain value");
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t key) { memo_[key] = &top(); }

  void recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) reader_.refuse_damage("its pickle refers to nothing");
    stack_.push_back(found->second);
  }

  ByteReader& reader_;
  const std::vector<std::string_view>& allowed_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& reader, const std::vector<std::string_view>& allowed)
    : root_(Decoder(reader, allowed, values_).run()) {}

}  // namespace shardtune
