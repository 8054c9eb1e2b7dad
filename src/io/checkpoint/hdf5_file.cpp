#include "io/checkpoint/hdf5_file.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {
namespace {

template <typename Result>
Result checked(Result result) {
  if (result >= 0) return result;
  std::string cause;
  const auto keep_first = [](unsigned, const H5E_error2_t* error, void* text) -> herr_t {
    *static_cast<std::string*>(text) = fmt::format("{}: {}", error->func_name, error->desc);
    return 1;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  fail("HDF5: {}", cause);
}

// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

std::unique_lock<std::mutex> enter_library() {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // We report errors ourselves.
  return lock;
}

// A 16-bit float with this many bits of fraction. h5py reads both kinds.
Handle short_float(size_t fraction_bits) {
  const size_t exponent_bits = 15 - fraction_bits;
  Handle type(H5Tcopy(H5T_IEEE_F32LE));
  checked(H5Tset_fields(*type, 15, fraction_bits, exponent_bits, 0, fraction_bits));
  checked(H5Tset_size(*type, 2));
  checked(H5Tset_ebias(*type, (1U << (exponent_bits - 1)) - 1));
  return type;
}

Handle type_of(DType dtype) {
  if (dtype == DType::BF16) return short_float(7);
  if (dtype == DType::F16) return short_float(10);
  const std::map<DType, hid_t> types = {{DType::F32, H5T_IEEE_F32LE}, {DType::F64, H5T_IEEE_F64LE},
                                        {DType::I64, H5T_STD_I64LE},  {DType::I32, H5T_STD_I32LE},
                                        {DType::I16, H5T_STD_I16LE},  {DType::I8, H5T_STD_I8LE},
                                        {DType::U8, H5T_STD_U8LE},    {DType::Bool, H5T_STD_B8LE}};
  return Handle(H5Tcopy(types.at(dtype)));
}

DType dtype_of(const Handle& type) {
  for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) {
    if (H5Tequal(*type, *type_of(static_cast<DType>(i))) > 0) return static_cast<DType>(i);
  }
  fail("HDF5: a tensor has an unknown type");
}

Handle scalar_space() { return Handle(H5Screate(H5S_SCALAR)); }

Handle create_in_memory(int64_t expected_bytes) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(*access, expected_bytes + kMiB, /*backing_store=*/false));
  // The driver first tries to read a file of this name, so it is one that cannot exist.
  return Handle(H5Fcreate("/dev/null/image", H5F_ACC_TRUNC, H5P_DEFAULT, *access));
}

Handle open_for_reading(const Path& path) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // Files never change once they are named, and some cluster file systems cannot lock.
  checked(H5Pset_file_locking(*access, false, true));
  return Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access));
}

}  // namespace

struct Hdf5Builder::State {
  std::unique_lock<std::mutex> lock;
  Handle file;

  Handle write(const std::string& path, hid_t type, const Handle& space, const void* data) const {
    const Handle link(H5Pcreate(H5P_LINK_CREATE));
    checked(H5Pset_create_intermediate_group(*link, 1));
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    checked(H5Pset_obj_track_times(*creation, false));
    Handle dataset(H5Dcreate2(*file, path.c_str(), type, *space, *link, *creation, H5P_DEFAULT));
    checked(H5Dwrite(*dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
    return dataset;
  }
};

Hdf5Builder::Hdf5Builder(int64_t expected_bytes)
    : state_(new State{enter_library(), create_in_memory(expected_bytes)}) {}

Hdf5Builder::~Hdf5Builder() = default;

void Hdf5Builder::add_tensors(const std::string& prefix, const std::vector<NamedTensor>& tensors) {
  for (int64_t index = 0; index < std::ssize(tensors); ++index) {
    const NamedTensor& tensor = tensors[index];
    ST_ASSERT(std::ssize(tensor.bytes) == tensor.elements() * size_of(tensor.dtype));
    const std::vector<hsize_t> shape(tensor.shape.begin(), tensor.shape.end());
    const Handle space(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
    const Handle dataset =
        state_->write(prefix + tensor.name, *type_of(tensor.dtype), space, tensor.bytes.data());
    const Handle attribute(
        H5Acreate2(*dataset, "index", H5T_STD_I64LE, *scalar_space(), H5P_DEFAULT, H5P_DEFAULT));
    checked(H5Awrite(*attribute, H5T_STD_I64LE, &index));
  }
}

void Hdf5Builder::add(const std::string& path, int64_t value) {
  state_->write(path, H5T_STD_I64LE, scalar_space(), &value);
}

void Hdf5Builder::add(const std::string& path, double value) {
  state_->write(path, H5T_IEEE_F64LE, scalar_space(), &value);
}

void Hdf5Builder::add(const std::string& path, const std::string& text) {
  const Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(*type, text.size() + 1));
  checked(H5Tset_cset(*type, H5T_CSET_UTF8));
  state_->write(path, *type, scalar_space(), text.c_str());
}

std::string_view Hdf5Builder::image() {
  const hid_t file = *state_->file;
  checked(H5Fflush(file, H5F_SCOPE_LOCAL));
  const auto bytes = static_cast<size_t>(checked(H5Fget_file_image(file, nullptr, 0)));
  void* memory = nullptr;  // This driver's handle points to its buffer, which saves a copy.
  checked(H5Fget_vfd_handle(file, H5P_DEFAULT, &memory));
  return {*static_cast<char**>(memory), bytes};
}

struct Hdf5Reader::State {
  std::unique_lock<std::mutex> lock;
  Handle file;

  Handle open(const std::string& path) const {
    return Handle(H5Dopen2(*file, path.c_str(), H5P_DEFAULT));
  }

  void read_scalar(const std::string& path, hid_t type, void* out) const {
    checked(H5Dread(*open(path), type, *scalar_space(), H5S_ALL, H5P_DEFAULT, out));
  }
};

Hdf5Reader::Hdf5Reader(const Path& path)
    : state_(new State{enter_library(), open_for_reading(path)}) {}

Hdf5Reader::~Hdf5Reader() = default;

std::vector<std::string> Hdf5Reader::names(const std::string& prefix) const {
  std::vector<std::string> paths;
  const auto collect = [](hid_t, const char* path, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(path);
    return 0;
  };
  checked(H5Lvisit(*state_->file, H5_INDEX_NAME, H5_ITER_INC, collect, &paths));
  std::vector<std::string> names;
  for (const std::string& path : paths) {
    if (!path.starts_with(prefix)) continue;
    const Handle object(H5Oopen(*state_->file, path.c_str(), H5P_DEFAULT));
    if (H5Iget_type(*object) == H5I_DATASET) names.push_back(path.substr(prefix.size()));
  }
  return names;
}

std::vector<NamedTensor> Hdf5Reader::tensors(const std::string& prefix) const {
  const std::vector<std::string> found = names(prefix);
  std::vector<NamedTensor> tensors(found.size());
  for (const std::string& name : found) {
    const Handle dataset = state_->open(prefix + name);
    int64_t index = 0;
    checked(H5Aread(*Handle(H5Aopen(*dataset, "index", H5P_DEFAULT)), H5T_STD_I64LE, &index));
    const Handle type(H5Dget_type(*dataset));
    std::array<hsize_t, H5S_MAX_RANK> shape{};
    const int axes =
        checked(H5Sget_simple_extent_dims(*Handle(H5Dget_space(*dataset)), shape.data(), nullptr));
    NamedTensor& tensor = tensors.at(index);
    tensor = {name, dtype_of(type), {shape.begin(), shape.begin() + axes}};
    tensor.bytes.resize(tensor.elements() * size_of(tensor.dtype));
    checked(H5Dread(*dataset, *type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.bytes.data()));
  }
  return tensors;
}

void Hdf5Reader::read(const std::string& path, int64_t& value) const {
  state_->read_scalar(path, H5T_STD_I64LE, &value);
}

void Hdf5Reader::read(const std::string& path, double& value) const {
  state_->read_scalar(path, H5T_IEEE_F64LE, &value);
}

void Hdf5Reader::read(const std::string& path, std::string& text) const {
  const Handle type(H5Dget_type(*state_->open(path)));
  text.assign(H5Tget_size(*type), '\0');
  state_->read_scalar(path, *type, text.data());
  text.pop_back();
}

}  // namespace shardtune
