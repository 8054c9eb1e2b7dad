#include "ops/team.h"

#include <algorithm>

#include "backend/carver.h"
#include "graph/differentiate.h"
#include "ops/rows.h"

namespace shardtune::ops {
namespace {

int64_t bytes_of(const Matrix& matrix) {
  ST_ASSERT(matrix.stride == matrix.cols);
  return matrix.rows * matrix.cols * size_of(matrix.dtype);
}

int64_t bytes_of(const ValueType& type, int64_t rows) {
  return rows * type.cols * size_of(type.dtype);
}

// The workspace as a contiguous matrix with the columns of `like`.
Matrix scratch(const Context& context, const Matrix& like, int64_t rows) {
  return Carver(context.workspace()).take_matrix(like.dtype, rows, like.cols, like.cols);
}

}  // namespace

int64_t Exchange::workspace_bytes(const Graph& graph, const Node& node,
                                  const Sizing& sizing) const {
  const ValueType& tall = graph.type(to_ == To::AllRows ? node.outputs[0] : node.inputs[0]);
  return bytes_of(tall, tall.rows(sizing.limits));
}

void Exchange::run(Context& context) const {
  to_ == To::AllRows ? to_all_rows(context) : to_all_columns(context);
}

void Exchange::to_all_rows(Context& context) const {
  Backend& backend = context.backend();
  const Matrix wide = context.input(0);
  const Matrix tall = context.output(0);
  const Matrix sent = scratch(context, tall, tall.rows);
  for (int64_t member = 0; const auto& [first, count, at] : of_members_) {
    const Matrix part = sent.row_range(member++ * wide.rows, wide.rows);
    if (count < part.cols) backend.fill(part.data, 0, bytes_of(part));
    if (count > 0)
      backend.add(wide.column_range(first, count), 1, {}, part.column_range(at, count));
  }
  context.team().all_to_all(sent.data, tall.data, bytes_of(tall) / std::ssize(of_members_));
}

void Exchange::to_all_columns(Context& context) const {
  Backend& backend = context.backend();
  const Matrix tall = context.input(0);
  const Matrix wide = context.output(0);
  const Matrix received = scratch(context, tall, tall.rows);
  context.team().all_to_all(tall.data, received.data, bytes_of(tall) / std::ssize(of_members_));
  for (int64_t member = 0, written = 0; const auto& [first, count, at] : of_members_) {
    const Matrix part = received.row_range(member++ * wide.rows, wide.rows);
    const int64_t again = std::clamp<int64_t>(written - first, 0, count);
    if (again > 0) {
      const Matrix sums = wide.column_range(first, again);
      backend.add(part.column_range(at, again), 1, sums, sums);
    }
    if (const int64_t fresh = count - again; fresh > 0) {
      backend.add(part.column_range(at + again, fresh), 1, {}, wide.column_range(written, fresh));
      written += fresh;
    }
  }
}

void Exchange::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(0);
  const To back = to_ == To::AllRows ? To::AllColumns : To::AllRows;
  rule.emit(std::make_shared<Exchange>(back, of_members_), {rule.output_gradient(0)}, {dx});
  rule.give(0, dx);
}

int64_t ConvolveInTeam::workspace_bytes(const Graph& graph, const Node& node,
                                        const Sizing& /*sizing*/) const {
  return bytes_of(graph.type(node.inputs[kX]), (graph.team_size + 4) * reach_);
}

// The convolution is linear, so what crosses a seam is added afterwards: the neighbour's edge is
// convolved with zeros in place of our own. The backward pass mirrors that. Positions keep the
// first and the last member apart.
void ConvolveInTeam::run(Context& context) const {
  Backend& backend = context.backend();
  Team& team = context.team();
  const auto convolve = [&](const int32_t* positions, Matrix from, Matrix to) {
    backend.convolve({reach_ + 1, context.floats(taps_), positions, is_backward_, from, to});
  };
  const auto edge = [&](const Matrix& rows, bool is_last) {
    return rows.row_range(is_last ? rows.rows - reach_ : 0, reach_);
  };
  const Matrix x = context.input(kX);
  const Matrix out = context.output(0);
  convolve(context.input(kPositions).as<int32_t>(), x, out);

  const Matrix room = scratch(context, x, (team.size() + 4) * reach_);
  const auto edge_of = [&](int member) { return room.row_range(member * reach_, reach_); };
  const Matrix own = edge_of(team.member());
  backend.add(edge(x, !is_backward_), 1, {}, own);
  team.all_gather(own.data, room.data, bytes_of(own));

  const int neighbour = (team.member() + (is_backward_ ? 1 : team.size() - 1)) % team.size();
  const Matrix seam = room.row_range(team.size() * reach_, 2 * reach_);
  const Matrix crossing = room.row_range((team.size() + 2) * reach_, 2 * reach_);
  backend.fill(seam.data, 0, bytes_of(seam));
  backend.add(edge_of(neighbour), 1, {}, edge(seam, is_backward_));
  const int later = is_backward_ ? neighbour : team.member();
  convolve(context.input(kSeams).as<int32_t>() + later * seam.rows, seam, crossing);
  backend.add(edge(crossing, !is_backward_), 1, edge(out, is_backward_), edge(out, is_backward_));
}

void ConvolveInTeam::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  rule.emit(std::make_shared<ConvolveInTeam>(taps_, reach_ + 1, true),
            {rule.output_gradient(0), rule.input(kPositions), rule.input(kSeams)}, {dx});
  rule.give(kX, dx);
}

int64_t GatherLabels::workspace_bytes(const Graph& graph, const Node& node,
                                      const Sizing& sizing) const {
  const ValueType& own = graph.type(node.inputs[kX]);
  return bytes_of(own, graph.team_size * own.rows(sizing.limits));
}

void GatherLabels::run(Context& context) const {
  const Matrix own = context.input(kX);
  Matrix gathered = scratch(context, own, context.team().size() * own.rows);
  Matrix all = context.output(0);
  context.team().all_gather(own.data, gathered.data, bytes_of(own));
  gathered.dtype = all.dtype = DType::F32;  // Those keep their bits, so integers may pass too.
  context.backend().pick_rows(gathered, context.input(kSlots).as<int32_t>(), all);
}

void GatherLabels::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  rule.emit(std::make_shared<PickRows>(), {rule.output_gradient(0), rule.input(kOwn)}, {dx});
  rule.give(kX, dx);
}

void SumOverTeam::run(Context& context) const {
  const Matrix sums = context.output(0);
  context.backend().copy(sums.data, context.input(0).data, bytes_of(sums));
  context.team().all_reduce(sums.as<float>(), sums.rows * sums.cols);
}

void SumOverTeam::backward(Backward& rule) const { rule.give(0, rule.output_gradient(0)); }

bool talks_to_team(const Node& node) {
  return node.as<Exchange>() != nullptr || node.as<ConvolveInTeam>() != nullptr ||
         node.as<GatherLabels>() != nullptr || node.as<SumOverTeam>() != nullptr;
}

}  // namespace shardtune::ops
