// Which kernel each card gets. None of it needs a GPU.

#include <gmock/gmock.h>

#include "backend/cuda/generations.h"
#include "backend/target.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using testing::HasSubstr;
using Method = AttentionMethod;

constexpr AttentionShape kLlama{32, 8, 128, 0.09F, true};

AttentionShape with_heads_of(int64_t head_dim) { return {8, 4, head_dim, 0.1F, true}; }

Target gpu(int capability, Method wanted = Method::Auto) {
  return {DeviceKind::Cuda, DType::F16, capability, wanted};
}

std::string refusal(const Target& target, const AttentionShape& shape) {
  return refusal_of([&] { attention_method(target, shape); });
}

TEST(AttentionMethod, CudnnRunsOnlyWhereItTrainsOnRaggedBatches) {
  for (const int capability : {90, 100, 103})
    EXPECT_EQ(attention_method(gpu(capability), kLlama), Method::Cudnn) << capability;
  for (const int capability : {75, 80, 86, 89, 110, 120, 121}) {
    EXPECT_EQ(attention_method(gpu(capability), kLlama), Method::Own) << capability;
    EXPECT_THAT(refusal(gpu(capability, Method::Cudnn), kLlama), HasSubstr("only on Hopper"));
  }
  EXPECT_EQ(attention_method(gpu(90), with_heads_of(256)), Method::Cudnn);
  EXPECT_EQ(attention_method(gpu(100), with_heads_of(256)), Method::Own);
}

TEST(AttentionMethod, WhatCudnnLacksGoesToOurKernel) {
  for (const AttentionShape& shape : std::vector<AttentionShape>{
           {.heads = 1, .kv_heads = 1, .head_dim = 512},
           {.heads = 1, .kv_heads = 1, .head_dim = 64, .window = 65},
           {.heads = 1, .kv_heads = 1, .head_dim = 64, .bias_reach = 128},
           {.heads = 1, .kv_heads = 1, .head_dim = 64, .soft_cap = 50},
           {.heads = 1, .kv_heads = 1, .head_dim = 64, .has_sinks = true},
           {.heads = 1, .kv_heads = 1, .head_dim = 64, .causal = true, .has_prefix = true}}) {
    EXPECT_EQ(attention_method(gpu(90), shape), Method::Own);
    EXPECT_THAT(refusal(gpu(90, Method::Cudnn), shape), HasSubstr("cudnn cannot run, as "));
  }
  AttentionShape decoding = kLlama;
  decoding.cached = true;
  EXPECT_EQ(attention_method(gpu(90, Method::Cudnn), decoding), Method::Own);
}

TEST(AttentionMethod, AChoiceIsObeyedOrRefused) {
  EXPECT_EQ(attention_method(gpu(90, Method::Own), kLlama), Method::Own);
  EXPECT_EQ(attention_method(gpu(90, Method::Tiled), with_heads_of(1024)), Method::Tiled);
  EXPECT_THAT(refusal(gpu(90), with_heads_of(520)), HasSubstr("up to 512; set attention: tiled"));
  EXPECT_EQ(attention_method(gpu(75), with_heads_of(512)), Method::Tiled);
  EXPECT_THAT(refusal(gpu(75, Method::Own), with_heads_of(512)), HasSubstr("up to 256"));
  EXPECT_EQ(attention_method({DeviceKind::Cuda, DType::F32, 90}, kLlama), Method::Tiled);
  EXPECT_THAT(refusal({DeviceKind::Cuda, DType::F32, 90, Method::Own}, kLlama), HasSubstr("bf16"));
}

TEST(AttentionMethod, OurWorkspaceIsLinearInTokensHoweverTheyAreCut) {
  const auto bytes = [](int64_t segments, int64_t tokens, int64_t longest) {
    return attention_workspace_bytes(gpu(86), kLlama, {segments, tokens, tokens, longest, longest},
                                     true);
  };
  EXPECT_LT(bytes(512, 65'536, 32'768) - bytes(2, 65'536, 32'768), 512 * 64);
  // Two floats for each head, and the list of jobs.
  EXPECT_LE(bytes(2, 131'072, 65'536) - bytes(2, 65'536, 32'768), 65'536 * (32 * 8 + 4));
}

TEST(Generations, NoCardsCodeCountsOnMoreSharedMemoryThanItHas) {
  struct Card {
    int code;
    int kib;
  };
  // T4; A100; RTX 30 and 40; H100; B200; RTX 50.
  for (const Card card : {Card{75, 64}, {80, 163}, {80, 99}, {90, 227}, {100, 227}, {120, 99}})
    EXPECT_EQ(cuda::room_kib_for(card.code, card.kib * kKiB), card.kib) << card.code;
}

}  // namespace
}  // namespace shardtune::test
