// Parquet rows as JSON objects, through Arrow. See readers/parquet_module.h.

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/properties.h>

#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "data/readers/parquet_module.h"

namespace {

constexpr int64_t kBatchRows = 256;
constexpr int64_t kReadBufferBytes = 1 << 20;

class JsonWriter {
 public:
  explicit JsonWriter(std::string& text) : text_(text) {}

  // Arrow gives every struct of a column every key that any of them has, and fills the gaps with
  // null. So within a row, null is a key that was never there.
  void object(const arrow::FieldVector& fields, const arrow::ArrayVector& columns, int64_t row,
              bool is_whole_row = false) {
    text_ += '{';
    for (size_t i = 0; i < fields.size(); ++i) {
      if (!is_whole_row && columns[i]->IsNull(row)) continue;
      key(fields[i]->name());
      value(*columns[i], row);
    }
    text_ += '}';
  }

 private:
  template <typename Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  void value(const arrow::Array& array, int64_t row) {
    using arrow::Type;
    if (array.IsNull(row)) return void(text_ += "null");
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY:
        return bytes(as<arrow::BinaryArray>(array).GetView(row), array.type_id() == Type::STRING);
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return bytes(as<arrow::LargeBinaryArray>(array).GetView(row),
                     array.type_id() == Type::LARGE_STRING);
      case Type::INT32:
        return number(as<arrow::Int32Array>(array).Value(row));
      case Type::INT64:
        return number(as<arrow::Int64Array>(array).Value(row));
      case Type::FLOAT:
        return number(as<arrow::FloatArray>(array).Value(row));
      case Type::DOUBLE:
        return number(as<arrow::DoubleArray>(array).Value(row));
      case Type::LIST:
        return list(as<arrow::ListArray>(array), row);
      case Type::MAP:
        return map(as<arrow::MapArray>(array), row);
      case Type::EXTENSION:
        return extension(as<arrow::ExtensionArray>(array), row);
      case Type::LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), row);
      case Type::FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), row);
      case Type::STRUCT:
        return object(array.type()->fields(), as<arrow::StructArray>(array).fields(), row);
      case Type::DICTIONARY:
        return value(*as<arrow::DictionaryArray>(array).dictionary(),
                     as<arrow::DictionaryArray>(array).GetValueIndex(row));
      default:
        return scalar(array, row);
    }
  }

  void key(std::string_view name) {
    if (text_.back() != '{') text_ += ',';
    string(name);
    text_ += ':';
  }

  void map(const arrow::MapArray& maps, int64_t row) {
    text_ += '{';
    for (int64_t i = maps.value_offset(row); i < maps.value_offset(row + 1); ++i) {
      key(printed(*maps.keys(), i));
      value(*maps.items(), i);
    }
    text_ += '}';
  }

  // `datasets` stores values that have no common shape as JSON text.
  void extension(const arrow::ExtensionArray& array, int64_t row) {
    if (array.extension_type()->extension_name() == "arrow.json") {
      text_ += printed(*array.storage(), row);
    } else {
      value(*array.storage(), row);
    }
  }

  static std::string printed(const arrow::Array& array, int64_t row) {
    PARQUET_ASSIGN_OR_THROW(const auto found, array.GetScalar(row));
    return found->ToString();
  }

  // The rarer types go by their printed form.
  void scalar(const arrow::Array& array, int64_t row) {
    const arrow::Type::type type = array.type_id();
    if (arrow::is_integer(type) || arrow::is_decimal(type) || type == arrow::Type::BOOL) {
      text_ += printed(array, row);
    } else {
      bytes(printed(array, row), false);
    }
  }

  template <typename List>
  void list(const List& lists, int64_t row) {
    text_ += '[';
    for (int64_t i = 0; i < lists.value_length(row); ++i) {
      if (i > 0) text_ += ',';
      value(*lists.values(), lists.value_offset(row) + i);
    }
    text_ += ']';
  }

  template <typename Number>
  void number(Number value) {
    if (!std::isfinite(value)) return void(text_ += "null");
    std::array<char, 32> digits{};
    text_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  }

  // Old writers store text as bytes. Other bytes, such as images, become an empty object, which is
  // harmless in an unused column and refused in a used one.
  void bytes(std::string_view value, bool is_text) {
    if (is_text || arrow::StringScalar(std::string(value)).ValidateFull().ok())
      return string(value);
    text_ += "{}";
  }

  void string(std::string_view value) {
    constexpr std::string_view kHex = "0123456789abcdef";
    text_ += '"';
    for (const char c : value) {
      if (c == '"' || c == '\\') text_ += '\\';
      if (static_cast<uint8_t>(c) < ' ') {
        text_ += {'\\', 'u', '0', '0', kHex[c >> 4], kHex[c & 15]};
      } else {
        text_ += c;
      }
    }
    text_ += '"';
  }

  std::string& text_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  int next(const char** text, size_t* size) noexcept {
    int status = -1;
    text_.clear();
    try {
      status = write_next_row() ? 1 : 0;
    } catch (const std::exception& error) {
      text_ = error.what();
    }
    *text = text_.data();
    *size = text_.size();
    return status;
  }

 private:
  // Pages stream through a small buffer, since one row group may hold gigabytes.
  void open() {
    parquet::ReaderProperties reading;
    reading.enable_buffered_stream();
    reading.set_buffer_size(kReadBufferBytes);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties conversion;
    conversion.set_batch_size(kBatchRows);
    conversion.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    const auto buffer = std::make_shared<arrow::Buffer>(bytes_);
    PARQUET_THROW_NOT_OK(builder.Open(std::make_shared<arrow::io::BufferReader>(buffer), reading));
    PARQUET_ASSIGN_OR_THROW(file_, builder.properties(conversion)->Build());
    PARQUET_ASSIGN_OR_THROW(batches_, file_->GetRecordBatchReader());
  }

  bool write_next_row() {
    if (!batches_) open();
    while (!batch_ || row_ == batch_->num_rows()) {
      PARQUET_THROW_NOT_OK(batches_->ReadNext(&batch_));
      if (!batch_) return false;
      row_ = 0;
    }
    JsonWriter(text_).object(batch_->schema()->fields(), batch_->columns(), row_++, true);
    return true;
  }

  std::string_view bytes_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t row_ = 0;
  std::string text_;
};

}  // namespace

const ShardtuneParquet* shardtune_parquet_v1() {
  static constexpr ShardtuneParquet kModule = {
      .open = [](const char* bytes, size_t size) -> void* {
        return new Reader({bytes, size});
      },
      .next = [](void* reader, const char** text,
                 size_t* size) { return static_cast<Reader*>(reader)->next(text, size); },
      .close = [](void* reader) { delete static_cast<Reader*>(reader); }};
  return &kModule;
}
