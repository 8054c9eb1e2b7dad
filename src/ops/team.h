#pragma once
// The ops in which the members of a team talk to each other; split_sequences.cpp places them.

#include <vector>

#include "graph/op.h"

namespace shardtune::ops {

// Trades a member's rows of all columns for all rows of its columns, or back. Each direction is
// the other's backward pass. The side with all rows is contiguous.
class Exchange final : public Op {
 public:
  enum class To : uint8_t { AllRows, AllColumns };
  // `count` columns of the whole width from `first` on, which a member holds from `at` on. Its
  // other columns count as zeros, and columns that several members hold are summed.
  struct Columns {
    int64_t first = 0;
    int64_t count = 0;
    int64_t at = 0;
  };

  // The members' columns ascend, and cover the width.
  Exchange(To to, std::vector<Columns> of_members) : to_(to), of_members_(std::move(of_members)) {}

  std::string_view name() const override { return "exchange"; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  void to_all_rows(Context& context) const;
  void to_all_columns(Context& context) const;

  To to_;
  std::vector<Columns> of_members_;
};

// A short convolution of a member's rows, which also reaches the last rows of the member before.
class ConvolveInTeam final : public Op {
 public:
  // kPositions count from the member's first row at the earliest. kSeams has, for each member, a
  // zero for each row that the taps reach back, and then the true positions of as many first rows.
  enum InputSlot : uint8_t { kX, kPositions, kSeams };

  ConvolveInTeam(WeightId taps, int64_t width, bool is_backward = false)
      : taps_(taps), reach_(width - 1), is_backward_(is_backward) {}

  std::string_view name() const override { return "convolution"; }
  std::vector<WeightId> weights() const override { return {taps_}; }
  bool is_cheap() const override { return true; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  WeightId taps_;
  int64_t reach_;
  bool is_backward_;
};

// The next two make values that only repeated nodes read. So each member gets the whole gradient,
// and their backward passes need no message.

// Gives every member the 32-bit rows of all labels.
class GatherLabels final : public Op {
 public:
  // kSlots finds each label among all members' rows, and kOwn each own one among the labels.
  enum InputSlot : uint8_t { kX, kSlots, kOwn };

  std::string_view name() const override { return "head and loss"; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
};

// Adds up a contiguous f32 value over the members.
class SumOverTeam final : public Op {
 public:
  std::string_view name() const override { return "head and loss"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
};

// Whether a node waits for the collectives' lane, and so for any gather that is under way there.
bool talks_to_team(const Node& node);

}  // namespace shardtune::ops
