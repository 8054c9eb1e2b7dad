// bitsandbytes' NF4 and FP4. Our layout is theirs, so each tensor is copied as it is.
//   weight                 the codes, as bytes or retyped (bnb_4bit_quant_storage)
//   weight.absmax          a scale for each block: floats, or bytes with double quantization
//   weight.nested_absmax, weight.nested_quant_map    what turns those bytes into scales
//   weight.quant_state.bitsandbytes__nf4             JSON: shape, block sizes, nested_offset

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/shape.h"
#include "quant/importer.h"
#include "quant/quantize.h"

namespace shardtune {
namespace {

struct QuantState {
  std::vector<int64_t> shape;
  int64_t block = 0;
  int64_t nested_block = 0;  // 0 without double quantization
  float nested_offset = 0;
};

class Bitsandbytes4Bit final : public Importer {
 public:
  Bitsandbytes4Bit(Format format, bool double_quant)
      : format_(format), double_quant_(double_quant) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    return layout_for(format_ == Format::Nf4 ? Quantization::Nf4 : Quantization::Fp4, double_quant_,
                      rows, cols, DType::F32);
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    const QuantState state = read_state(tensors);
    const int64_t code_bytes = tensors.require("weight").bytes();
    if (state.shape != std::vector{rows, cols} || code_bytes != ceil_div(rows * cols, 2)) {
      refuse("{}.weight is {} in {} bytes, but config.json calls for [{}, {}]", tensors.where(),
             format_shape(state.shape), code_bytes, rows, cols);
    }
    if ((state.nested_block != 0) != double_quant_) {
      refuse("{}.weight is stored {} double quantization, but bnb_4bit_use_double_quant is {}",
             tensors.where(), double_quant_ ? "without" : "with", double_quant_);
    }
    if (state.block < 32 || state.block > 4096 || (state.block & (state.block - 1)) != 0 ||
        (double_quant_ && state.nested_block != kNestedBlock)) {
      refuse("{}.weight has blocks of {} and nested blocks of {}, which bitsandbytes never writes",
             tensors.where(), state.block, state.nested_block);
    }
    const int64_t blocks = ceil_div(rows * cols, state.block);
    tensors.require("weight.absmax", double_quant_ ? DType::U8 : DType::F32, {blocks});
    if (double_quant_) {
      tensors.require("weight.nested_absmax", DType::F32, {ceil_div(blocks, kNestedBlock)});
      tensors.require("weight.nested_quant_map", DType::F32, {256});
    }
    check_codebook(tensors);
    PackedLayout stored = layout(rows, cols);
    stored.group = state.block;
    return stored;
  }

 private:
  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    std::ranges::copy(four_bit_rule(format_).codebook, out.header->codebook);
    tensors.read("weight", out.codes);
    if (!double_quant_) {
      std::ranges::copy(tensors.floats("weight.absmax"), out.scales);
      return;
    }
    tensors.read("weight.absmax", out.scale_codes);
    std::ranges::copy(tensors.floats("weight.nested_absmax"), out.nested_scales);
    std::ranges::copy(tensors.floats("weight.nested_quant_map"), out.header->scale_map);
    out.header->scale_offset = read_state(tensors).nested_offset;
  }

  QuantState read_state(const ModuleTensors& tensors) const {
    const std::string suffix =
        fmt::format("weight.quant_state.bitsandbytes__{}", format_ == Format::Nf4 ? "nf4" : "fp4");
    const std::vector<uint8_t> text = tensors.bytes(suffix);
    const auto json = JsonObject::parse(std::string(text.begin(), text.end()),
                                        fmt::format("{}.{} is damaged", tensors.where(), suffix));
    const bool nested = double_quant_ && json.has("nested_blocksize");
    return {json.get<std::vector<int64_t>>("shape"), json.get<int64_t>("blocksize"),
            json.get<int64_t>("nested_blocksize", 0),
            nested ? static_cast<float>(json.get<double>("nested_offset")) : 0};
  }

  // bitsandbytes' kernels use their own table, as we do. The stored one may have been rounded.
  void check_codebook(const ModuleTensors& tensors) const {
    tensors.require("weight.quant_map", DType::F32, {16});
    const auto near = [](float a, float b) { return std::fabs(a - b) < 0.004F; };
    if (!std::ranges::equal(tensors.floats("weight.quant_map"), four_bit_rule(format_).codebook,
                            near)) {
      refuse("{}.weight.quant_map is not the table of its bnb_4bit_quant_type", tensors.where());
    }
  }

  Format format_;
  bool double_quant_;
};

}  // namespace

std::unique_ptr<Importer> bitsandbytes_4bit_importer(Format format, bool double_quant) {
  return std::make_unique<Bitsandbytes4Bit>(format, double_quant);
}

}  // namespace shardtune
