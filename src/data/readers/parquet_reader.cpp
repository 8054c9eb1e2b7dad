#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "data/readers/formats.h"
#include "data/readers/parquet_module.h"

namespace shardtune::data {
namespace {

constexpr const char* kModule = "libshardtune_parquet.so";

// The folder of the program or shared library that holds this code.
Path own_folder() {
  Dl_info symbol{};
  link_map* object = nullptr;
  ::dladdr1(&kModule, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  ST_ASSERT(object != nullptr);
  // The loader has no name for the program itself.
  const Path file = *object->l_name != '\0' ? object->l_name : "/proc/self/exe";
  std::error_code ignored;
  return std::filesystem::canonical(file, ignored).parent_path();
}

// Beside us in a build folder, under lib/shardtune/ once installed, or on the library path.
const ShardtuneParquet& load_module(const Path& needed_for) {
  const Path folder = own_folder();
  Path module = kModule;
  for (const char* place : {SHARDTUNE_MODULE_FOLDER, "shardtune", "."}) {
    std::error_code ignored;
    if (std::filesystem::exists(folder / place / kModule, ignored))
      module = folder / place / kModule;
  }
  void* library = ::dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "shardtune_parquet_v1") : nullptr;
  if (entry == nullptr) {
    refuse(
        "{}: reading Parquet needs the optional Arrow module, which did not load ({})\n"
        "  build with Arrow as docs/data.md describes, or save the data as JSON Lines",
        needed_for.string(), ::dlerror());
  }
  return *reinterpret_cast<decltype(&shardtune_parquet_v1)>(entry)();
}

class ParquetReader final : public RowReader {
 public:
  explicit ParquetReader(const Path& path)
      : module_(load_module(path)),
        file_(path),
        origin_(std::make_shared<Origin>(Origin{.file = path.string(), .unit = "row"})),
        reader_(nullptr, module_.close) {
    std::string_view bytes = file_.contents();
    if (bytes.starts_with("\x1f\x8b")) {  // Parquet is read from its end, so gzip cannot stream
      const ByteSource source = file_bytes(path);
      for (std::string block; !(block = source()).empty();) unpacked_ += block;
      bytes = unpacked_;
    }
    reader_.reset(module_.open(bytes.data(), bytes.size()));
  }

  bool next(Row& row) override {
    const char* text = nullptr;
    size_t size = 0;
    const int status = module_.next(reader_.get(), &text, &size);
    if (status == 0) return false;
    const std::string_view result(text, size);
    if (status < 0) refuse("{}: cannot read it as Parquet: {}", origin_->file, result);
    row.origin = origin_;
    row.line = ++rows_;
    if (std::cmp_greater(size, kMaxRowBytes)) {
      row.fault = too_long_message();
    } else {
      row.json = result;
    }
    return true;
  }

 private:
  const ShardtuneParquet& module_;
  MappedFile file_;
  std::string unpacked_;
  std::shared_ptr<const Origin> origin_;
  std::unique_ptr<void, void (*)(void*)> reader_;
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> read_parquet(const Path& path) {
  return std::make_unique<ParquetReader>(path);
}

}  // namespace shardtune::data
