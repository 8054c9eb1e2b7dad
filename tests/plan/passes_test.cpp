// What the passes do to a graph, and that none of them changes a gradient.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/differentiate.h"
#include "graph/recompute.h"
#include "ops/add.h"
#include "ops/linear.h"
#include "ops/passes.h"
#include "plan/programs.h"
#include "plan/toy_model.h"
#include "runtime/engine/engine.h"
#include "support/files.h"

namespace shardtune::test {
namespace {

using ::testing::HasSubstr;

int64_t count_nodes(const Graph& graph, std::string_view name, Phase phase) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return node.op->name() == name && node.phase == phase;
  });
}

Program training_program(const Toy& toy, Recompute recompute, int world_size = 1) {
  PlanRequest request = request_for({}, 2, 8);
  request.recompute = recompute;
  request.world_size = request.ranks_per_node = world_size;
  request.sharding = world_size > 1 ? Sharding::Full : Sharding::None;
  return make_plan(toy.graph(), request).programs->table.front();
}

TEST(Passes, ABlockRunsAsFourProductsWithNoLooseAddition) {
  const Graph graph = training_program({}, Recompute::Off).graph;
  EXPECT_EQ(count_nodes(graph, "linear", Phase::Forward), 4 * 4) << to_string(graph);
  EXPECT_EQ(count_nodes(graph, "lora", Phase::Forward), 3 * 4);
  EXPECT_EQ(count_nodes(graph, "add", Phase::Forward) + count_nodes(graph, "add", Phase::Backward),
            0);
}

TEST(Passes, NothingIsDifferentiatedBelowTheFirstAdapter) {
  const Graph graph = training_program({.adapted = "layers.2.down_proj"}, Recompute::Off).graph;
  for (const Node& node : graph.nodes) {
    if (node.phase == Phase::Backward && node.block != kNoBlock) {
      EXPECT_GE(node.block, 2) << to_string(graph);
    }
  }
  EXPECT_EQ(count_nodes(graph, "attention", Phase::Backward), 1);
}

TEST(Passes, RecomputeSkipsTheProductThatOnlyTheNextBlockReads) {
  EXPECT_EQ(count_nodes(training_program({}, Recompute::On).graph, "linear", Phase::Recompute),
            3 * 4);
}

TEST(Passes, RecomputeSkipsAnActivationThatDoesItsAdaptersWork) {
  EXPECT_EQ(count_nodes(training_program({}, Recompute::On).graph, "activation", Phase::Recompute),
            0);
}

TEST(Passes, AnActivationTakesOverMoreOfLoraTheLowerTheRank) {
  const auto lora_nodes = [](int64_t rank) {
    return count_nodes(training_program({.lora_rank = rank}, Recompute::Off).graph, "lora",
                       Phase::Backward);
  };
  EXPECT_EQ(lora_nodes(128) - lora_nodes(64), Toy().blocks);
  EXPECT_EQ(lora_nodes(64) - lora_nodes(16), Toy().blocks);
}

Graph hopper_graph(const Toy& toy, bool fp8, Recompute recompute = Recompute::Off, int ranks = 1) {
  PlanRequest request = request_for({DeviceKind::Cuda, toy.dtype, 90}, 2, 8);
  request.fp8 = fp8;
  request.recompute = recompute;
  request.memory_limit = 80 * kGiB;
  request.spends_spare_memory = true;
  request.world_size = request.ranks_per_node = ranks;
  request.sharding = ranks > 1 ? Sharding::Full : Sharding::None;
  return make_plan(toy.graph(), request).programs->table.front().graph;
}

int64_t count_products_with(const Graph& graph, int slot) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return node.as<ops::Linear>() != nullptr && node.has_input(slot);
  });
}

TEST(Passes, BothDirectionsShareAnUnpackedMatrixUnlessItIsInFp8) {
  const Toy toy{.dtype = DType::BF16};
  // The first block's first product has no backward pass.
  for (const bool fp8 : {false, true}) {
    const Graph graph = hopper_graph(toy, fp8);
    EXPECT_EQ(count_products_with(graph, ops::Linear::kUnpacked), 8 * toy.blocks - 1);
    EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::sets_up),
              fp8 ? 8 * toy.blocks - 1 : 4 * toy.blocks);
  }
}

TEST(Passes, AShardedBlockIsKeptUnpackedOnlyFromItsRecomputeToItsBackwardPass) {
  const Toy toy{.dtype = DType::BF16};
  const Graph graph = hopper_graph(toy, false, Recompute::On, 2);
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::sets_up), 0);
  EXPECT_EQ(count_nodes(graph, "unpack", Phase::Recompute), 3 * toy.blocks);
  EXPECT_EQ(count_products_with(graph, ops::Linear::kUnpacked), 6 * toy.blocks - 1);
}

TEST(Passes, InFp8OnlyWhatAttentionWritesIsReadAgainToBeRounded) {
  const auto rounded = [](const Toy& toy, bool fp8) {
    return count_products_with(hopper_graph(toy, fp8), ops::Linear::kInScales);
  };
  const Toy toy{.dtype = DType::BF16};
  EXPECT_EQ(rounded(toy, true), 6 * toy.blocks);
  EXPECT_EQ(rounded({.dtype = DType::BF16, .lora_rank = 32}, true), 4 * toy.blocks);
  EXPECT_EQ(rounded(toy, false), 0);
}

TEST(Passes, AnAdapterThatTheLossDoesNotReachIsRefused) {
  EXPECT_THAT(refusal_of([] { training_program({.has_unused_linear = true}, Recompute::Off); }),
              HasSubstr("stray_proj.lora_A.weight would get no gradient"));
}

TEST(Passes, ABlockIsGatheredAtMostTwiceAndAheadOfItsUse) {
  for (const Recompute recompute : {Recompute::Off, Recompute::On}) {
    const Graph graph = training_program({}, recompute, 3).graph;
    std::vector<int> gathers(4);
    for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
      if (node->op->name() != "gather" || node->block == kNoBlock) continue;
      ++gathers[node->block];
      const auto wait = std::find_if(node + 1, graph.nodes.end(), [&](const Node& other) {
        return other.ticket == node->ticket;
      });
      EXPECT_TRUE(std::any_of(node, wait, [](const Node& other) { return other.ticket < 0; }));
    }
    EXPECT_THAT(gathers, testing::Each(2));
  }
}

TEST(Passes, AGatherHasAFeedForwardToHideBehindBeforeATeamTalksAgain) {
  PlanRequest request = request_for({}, 2, 8);
  request.world_size = request.ranks_per_node = request.sequence_split = 2;
  request.sharding = Sharding::Full;
  const Plan plan = make_plan(Toy().graph(), request);
  const std::vector<Node>& nodes = plan.programs->table.front().graph.nodes;
  const auto is = [](std::string_view name) {
    return [name](const Node& node) { return node.op->name() == name; };
  };
  int gathers = 0;
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (!is("gather")(*node) || node->block != 1) continue;
    ++gathers;
    const auto exchange = std::find_if(node, nodes.end(), is("exchange"));
    EXPECT_TRUE(std::any_of(node, exchange, is("activation")));
  }
  EXPECT_EQ(gathers, 2);
}

TEST(Passes, GradientBucketsStartBeforeTheBackwardPassEnds) {
  const Graph graph = training_program({.hidden = 2048, .lora_rank = 128}, Recompute::Off, 2).graph;
  const auto first = std::ranges::find_if(
      graph.nodes, [](const Node& node) { return node.op->name() == "reduce"; });
  EXPECT_GE(count_nodes(graph, "reduce", Phase::Backward), 3);
  EXPECT_GE(std::count_if(first, graph.nodes.end(),
                          [](const Node& node) { return node.op->name() == "attention"; }),
            2);
}

TEST(Passes, ABufferReusedUnderAGatherIsCaught) {
  Program program = training_program({}, Recompute::On, 2);
  check_side_work(program);
  for (const Node& node : program.graph.nodes) {
    if (node.op->name() == "gather")
      program.placements[node.outputs[0].id].buffer.offset = program.input_bytes;
  }
  EXPECT_THROW(check_side_work(program), std::logic_error);
}

TEST(Passes, AGradientAddedToWhileItIsSummedOverRanksIsCaught) {
  Program program = training_program({}, Recompute::Off, 2);
  std::vector<Node>& nodes = program.graph.nodes;
  const auto reduce =
      std::ranges::find_if(nodes, [](const Node& node) { return node.op->name() == "reduce"; });
  const auto last_trainer =
      std::find_if(std::reverse_iterator(reduce), nodes.rend(),
                   [](const Node& node) { return !node.op->trains().empty(); });
  std::swap(*reduce, *last_trainer);
  EXPECT_THROW(check_side_work(program), std::logic_error);
}

// Graphs that no family has yet. `layers` goes from the embedding to the hidden states.
Graph fused_training_graph(const std::function<Value(const Scope&, Value)>& layers) {
  const auto forward = [&](const Scope& g) {
    const Value x = layers(g, g.linear("first", g.embed("embed", g.tokens().ids, 64, 32), 32));
    g.head_loss({"head", g.labelled_rows(x), 64}, LossKind::CrossEntropy);
  };
  Graph graph = *build_graph(forward, DType::F32, [](const Module& module) {
    Treatment treatment;
    if (module.kind == ModuleKind::Linear && !module.is_head)
      treatment.adapter = lora_for(module, module.path, 4, 1, 0);
    return treatment;
  });
  ops::join_linears(graph);
  graph = differentiate(graph, std::make_shared<ops::Add>());
  ops::fuse(graph);
  return graph;
}

TEST(Passes, APartOfASplitThatTheLossDoesNotReadGetsAGradientOfZero) {
  const Graph graph = fused_training_graph([](const Scope& g, Value x) {
    return g.split(x, {16, 16})[1];
  });
  const auto is_zero = [](const Node& node) {
    return node.as<ops::Add>() != nullptr && node.as<ops::Add>()->scale() == 0;
  };
  EXPECT_EQ(std::ranges::count_if(graph.nodes, is_zero), 1) << to_string(graph);
}

TEST(Passes, TwoActivationsOfOneValueEachKeepTheirOwnAdapter) {
  const Graph graph = fused_training_graph([](const Scope& g, Value x) {
    const Value left = g.linear("left", g.activation(Activation::Gelu, x), 32);
    return g.add(left, g.linear("right", g.activation(Activation::Relu, x), 32));
  });
  std::vector<WeightId> trained;
  for (const Node& node : graph.nodes)
    std::ranges::copy(node.op->trains(), std::back_inserter(trained));
  EXPECT_EQ(std::set(trained.begin(), trained.end()).size(), 6) << to_string(graph);
}

TEST(Passes, AResultIsNotFusedAwayIntoTheSumThatReadsIt) {
  Graph graph = *build_graph(
      [](const Scope& g) {
        const Value x = g.embed("embed", g.tokens().ids, 64, 32);
        g.add(x, g.linear("layer", x, 32));
      },
      DType::F32, [](const Module&) { return Treatment{}; });
  const Value product = graph.nodes[1].outputs[0];
  graph.results["product"] = product;
  ops::fuse(graph);
  EXPECT_EQ(graph.producers()[product.id], 1) << to_string(graph);
}

MicroBatch uneven_batch() {
  MicroBatch batch;
  for (const int length : {7, 2}) {
    for (int position = 0; position < length; ++position) {
      const auto row = static_cast<int32_t>(batch.tokens.ids.size());
      batch.tokens.ids.push_back(row * 5 % 64);
      batch.tokens.positions.push_back(position);
      batch.tokens.dropout_keys.push_back(row * 977);
      batch.label_rows.push_back(row);
      batch.labels.push_back(row * 11 % 64);
    }
    batch.tokens.offsets.push_back(static_cast<int32_t>(batch.tokens.ids.size()));
  }
  return batch;
}

struct Passes {
  bool fuses = true;
  Keep keep = Keep::Everything;
  bool keeps_unpacked = false;
  bool fp8 = false;
  bool rounds_at_source = false;
};

// Runs the toy with the given passes alone, in an arena full of NaN.
std::vector<float> gradients_with(Backend& backend, const Passes& passes) {
  const Keep keep = passes.keep;
  const Toy toy{.dtype = backend.target().dtype, .dropout = 0.25F};
  Plan plan = make_plan(toy.graph(), request_for(backend.target(), 2, 8));
  Graph graph = *plan.model;
  ops::join_linears(graph);
  graph = differentiate(graph, std::make_shared<ops::Add>());
  const Sizing sizing{backend.target(), plan.request.limits, passes.fp8};
  if (passes.fuses) ops::fuse(graph);
  recompute(graph, std::vector(toy.blocks, keep));
  if (passes.rounds_at_source) ops::round_at_source(graph, sizing);
  if (passes.keeps_unpacked) ops::keep_unpacked(graph, sizing, toy.blocks / 2, true);
  offload(graph, std::vector(toy.blocks, keep));
  EXPECT_EQ(count_nodes(graph, "offload", Phase::Forward),
            keep == Keep::InputOnHost ? toy.blocks : 0);

  auto programs = std::make_shared<Programs>(*plan.programs);
  const Program& program = programs->table.front() = assign_offsets(graph, sizing);
  check_side_work(program);
  programs->arena_bytes += program.device_bytes;
  programs->host_arena_bytes = program.host_bytes;
  plan.programs = programs;

  Engine engine(backend, connect_ranks(World(), backend), plan, {.initializer_range = 0.2F});
  std::vector<float> values(plan.parameters.count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0.1F * random_normal(1, i);
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(float));
  backend.copy(engine.parameters(), values.data(), bytes);
  backend.fill(engine.scratch().data, 0xff, engine.scratch().bytes);
  backend.synchronize();
  engine.accumulate("train", uneven_batch(), sizes_of(uneven_batch()), true);
  backend.copy(values.data(), engine.gradients(), bytes);
  backend.synchronize();
  return values;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  const auto squared_gap = [](double x, double y) { return (x - y) * (x - y); };
  return std::sqrt(
      std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, squared_gap) /
      std::inner_product(b.begin(), b.end(), b.begin(), 0.0));
}

// Sums in another order differ by a few ulps in each of four blocks.
constexpr double kRounding = 1e-5;

TEST(Passes, FusionLeavesGradientsUnchanged) {
  const auto cpu = make_cpu_backend();
  EXPECT_LT(distance(gradients_with(*cpu, {}), gradients_with(*cpu, {.fuses = false})), kRounding);
}

TEST(Passes, RecomputeOffloadAndUnpackedWeightsLeaveEveryBitOfTheGradients) {
  const auto cpu = make_cpu_backend();
  const std::vector<float> plain = gradients_with(*cpu, {});
  for (const Keep keep : {Keep::Costly, Keep::Input, Keep::InputOnHost}) {
    for (const bool unpacked : {false, true})
      EXPECT_EQ(gradients_with(*cpu, {true, keep, unpacked}), plain)
          << static_cast<int>(keep) << unpacked;
  }
}

TEST(GpuPasses, EveryWayOfKeepingActivationsGivesTheGradientsOfThePlainGraph) {
  if (count_gpus().count == 0) GTEST_SKIP() << count_gpus().why_none;
  const auto gpu = make_cuda_backend(0, DType::F32);
  const std::vector<float> plain = gradients_with(*gpu, {.fuses = false});
  for (const Keep keep : {Keep::Everything, Keep::Costly, Keep::Input, Keep::InputOnHost}) {
    EXPECT_LT(distance(gradients_with(*gpu, {true, keep, true}), plain), kRounding)
        << static_cast<int>(keep);
  }
}

TEST(GpuPasses, RoundingAtTheSourceStraysNoFurtherFromSixteenBitsThanFp8Does) {
  if (count_gpus().count == 0 || describe_gpu(0).compute_capability != 90)
    GTEST_SKIP() << "needs a Hopper GPU";
  const auto gpu = make_cuda_backend(0, DType::BF16);
  const std::vector<float> plain = gradients_with(*gpu, {});
  const double usual = distance(gradients_with(*gpu, {.fp8 = true}), plain);
  for (const Keep keep : {Keep::Everything, Keep::Costly, Keep::InputOnHost}) {
    // Both errors are draws of the same noise, over few values.
    EXPECT_LT(distance(gradients_with(*gpu, {true, keep, true, true, true}), plain), 1.5 * usual)
        << static_cast<int>(keep);
  }
}

}  // namespace
}  // namespace shardtune::test
