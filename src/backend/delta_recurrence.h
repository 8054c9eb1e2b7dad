#pragma once
// The gated delta rule in f32, a token at a time: the plain form that both back ends run.
//
// A state's columns are independent, so everything is a dot product or a sum of vectors of key_dim
// values. `Vectors` supplies dot(x, y, count), clear(x, count), and blend(a, x, b, y, count) for
// y = a * x + b * y.
// On a GPU every lane of a warp runs this code, and a dot product is where the lanes meet. So a
// scalar is read before one, and overwritten only after it.

#include "backend/delta_args.h"

namespace shardtune {

// The work of one key head in one segment.
template <typename Vectors>
class DeltaRecurrence {
 public:
  ST_HOST_DEVICE DeltaRecurrence(const DeltaArgs& args, int64_t segment, int64_t key_head)
      : args_(args),
        segment_(segment),
        key_head_(key_head),
        first_(args.offsets[segment]),
        end_(args.offsets[segment + 1]),
        dim_(args.shape.key_dim) {}

  ST_HOST_DEVICE void forward() {
    if (first_ == end_) return;
    for (int64_t member = 0; member < args_.shape.group(); ++member) {
      start(member, args_.states != nullptr && args_.positions[first_] > 0);
      for (int64_t t = first_; t < end_; ++t) {
        const DeltaGates gates = gates_at(t);
        for (int64_t j = 0; j < args_.shape.value_dim; ++j) {
          advance(t, j, gates);
          values(args_.out, t)[j] = Vectors::dot(column(j), keys(args_.q, t), dim_);
        }
      }
    }
  }

  // No pass needs the states in reverse order, so none is stored.
  ST_HOST_DEVICE void backward(const DeltaGrads& grads) {
    for (int64_t t = first_; t < end_; ++t) {
      Vectors::clear(keys(grads.dq, t), dim_);
      Vectors::clear(keys(grads.dk, t), dim_);
    }
    for (int64_t member = 0; member < args_.shape.group(); ++member) {
      start(member);
      find_corrections(grads);
      start(member);
      carry_gradient_back(grads);
      start(member);
      add_terms_of_states(grads);
    }
  }

 private:
  ST_HOST_DEVICE static float* at(const Matrix& matrix, int64_t row, int64_t col) {
    return static_cast<float*>(matrix.data) + row * matrix.stride + col;
  }
  ST_HOST_DEVICE float* keys(const Matrix& matrix, int64_t t) const {
    return at(matrix, t, key_head_ * dim_);
  }
  ST_HOST_DEVICE float* values(const Matrix& matrix, int64_t t) const {
    return at(matrix, t, head_ * args_.shape.value_dim);
  }
  ST_HOST_DEVICE float* column(int64_t j) const { return state_ + j * dim_; }
  ST_HOST_DEVICE DeltaGates gates_at(int64_t t) const {
    return {args_, head_, *at(args_.a, t, head_), *at(args_.b, t, head_)};
  }

  ST_HOST_DEVICE void start(int64_t member, bool goes_on = false) {
    const DeltaShape& shape = args_.shape;
    head_ = key_head_ * shape.group() + member;
    const bool is_kept = args_.states != nullptr;
    float* all = is_kept ? args_.states : reinterpret_cast<float*>(args_.workspace.data);
    const int64_t slot = is_kept ? args_.slots[segment_] : segment_;
    state_ = all + (slot * shape.value_heads + head_) * shape.head_state();
    for (int64_t j = 0; !goes_on && j < shape.value_dim; ++j) Vectors::clear(column(j), dim_);
  }

  // Returns the correction, v - S^T k.
  ST_HOST_DEVICE float advance(int64_t t, int64_t j, const DeltaGates& gates) const {
    const float decay = expf(gates.g);
    const float* k = keys(args_.k, t);
    const float correction = values(args_.v, t)[j] - decay * Vectors::dot(column(j), k, dim_);
    Vectors::blend(gates.beta * correction, k, decay, column(j), dim_);
    return correction;
  }

  // Parks the corrections in dv, and d_out . out in da.
  ST_HOST_DEVICE void find_corrections(const DeltaGrads& grads) const {
    for (int64_t t = first_; t < end_; ++t) {
      const DeltaGates gates = gates_at(t);
      float sum = 0;
      for (int64_t j = 0; j < args_.shape.value_dim; ++j) {
        values(grads.dv, t)[j] = advance(t, j, gates);
        sum += values(args_.out, t)[j] * Vectors::dot(column(j), keys(args_.q, t), dim_);
      }
      *at(grads.da, t, head_) = sum;
    }
  }

  // The state holds its own gradient here. That of g is the sum of d_out . out - dv . v from its
  // token on.
  ST_HOST_DEVICE void carry_gradient_back(const DeltaGrads& grads) const {
    double dg = 0;
    float later_decay = 1;
    for (int64_t t = end_ - 1; t >= first_; --t) {
      const DeltaGates gates = gates_at(t);
      const float* k = keys(args_.k, t);
      float d_beta = 0;
      dg += *at(grads.da, t, head_);
      for (int64_t j = 0; j < args_.shape.value_dim; ++j) {
        const float correction = values(grads.dv, t)[j];
        Vectors::blend(values(args_.out, t)[j], keys(args_.q, t), later_decay, column(j), dim_);
        const float along_key = Vectors::dot(column(j), k, dim_);
        const float dv = gates.beta * along_key;
        Vectors::blend(gates.beta * correction, column(j), 1, keys(grads.dk, t), dim_);
        Vectors::blend(-dv, k, 1, column(j), dim_);
        values(grads.dv, t)[j] = dv;
        d_beta += along_key * correction;
        dg -= dv * values(args_.v, t)[j];
      }
      *at(grads.da, t, head_) = static_cast<float>(dg) * gates.g_by_a;
      *at(grads.db, t, head_) = d_beta * gates.beta * (1 - gates.beta);
      later_decay = expf(gates.g);
    }
  }

  ST_HOST_DEVICE void add_terms_of_states(const DeltaGrads& grads) const {
    for (int64_t t = first_; t < end_; ++t) {
      const DeltaGates gates = gates_at(t);
      const float decay = expf(gates.g);
      for (int64_t j = 0; j < args_.shape.value_dim; ++j) {
        Vectors::blend(-decay * values(grads.dv, t)[j], column(j), 1, keys(grads.dk, t), dim_);
        advance(t, j, gates);
        Vectors::blend(values(args_.out, t)[j], column(j), 1, keys(grads.dq, t), dim_);
      }
    }
  }

  const DeltaArgs& args_;
  int64_t segment_;
  int64_t key_head_;
  int64_t first_;
  int64_t end_;
  int64_t dim_;
  int64_t head_ = 0;
  float* state_ = nullptr;
};

inline int64_t recurrence_workspace_bytes(const DeltaShape& shape, int64_t segments) {
  return segments * shape.value_heads * shape.head_state() * size_of(DType::F32);
}

}  // namespace shardtune
