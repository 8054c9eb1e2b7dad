#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "core/error.h"

namespace shardtune::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::string_view kTrained = "original_max_position_embeddings";
constexpr std::string_view kShare = "partial_rotary_factor";

// Every kind of scaling slows some of the frequencies by `factor`, and blends in between.
struct Scaling {
  double factor = 1;
  int64_t trained_positions = 0;
  double magnitude = 1;
  std::function<double(double pair, double frequency)> slowed_share = [](double, double) {
    return 1.0;
  };
  RopeFormula::Scaling kind = RopeFormula::Scaling::Other;
};

void add_llama3(const Config& settings, Scaling& scaling) {
  const double low = settings.positive("low_freq_factor");
  const double high = settings.positive("high_freq_factor");
  if (high < low) settings.reject("high_freq_factor", "it must be at least low_freq_factor");
  const auto trained = static_cast<double>(scaling.trained_positions);
  scaling.slowed_share = [=](double, double frequency) {
    const double turns = trained * frequency / kTurn;
    return turns < low ? 1.0 : turns >= high ? 0.0 : (high - turns) / (high - low);
  };
}

double yarn_magnitude(const Config& settings, double factor) {
  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.));
  };
  const bool weighted = settings.is_set("mscale") && settings.is_set("mscale_all_dim");
  return settings.positive(
      "attention_factor",
      weighted ? gain(settings.positive("mscale")) / gain(settings.positive("mscale_all_dim"))
               : gain(1));
}

void add_yarn(const Config& settings, double head_dim, double theta, Scaling& scaling) {
  const auto pair_that_turns = [&](std::string_view key, double fallback) {
    const double turns = settings.is_set(key) ? settings.positive(key) : fallback;
    return head_dim * std::log(static_cast<double>(scaling.trained_positions) / (turns * kTurn)) /
           (2 * std::log(theta));
  };
  double first = pair_that_turns("beta_fast", 32);
  double last = pair_that_turns("beta_slow", 1);
  if (settings.get("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, head_dim - 1);
  const double span = first == last ? 0.001 : last - first;
  scaling.slowed_share = [=](double pair, double) {
    return std::clamp((pair - first) / span, 0.0, 1.0);
  };
  scaling.magnitude = yarn_magnitude(settings, scaling.factor);
  if (settings.get("truncate", true) && settings.get("beta_fast", 32.0) == 32 &&
      settings.get("beta_slow", 1.0) == 1)
    scaling.kind = RopeFormula::Scaling::Yarn;
}

Scaling read_scaling(const Config& config, const Config& settings, int64_t head_dim, double theta,
                     int64_t max_positions) {
  const std::string_view key = settings.has("rope_type") ? "rope_type" : "type";
  const auto kind = settings.get<std::string>(key, "default");
  if (kind == "default")
    return {.trained_positions = max_positions, .kind = RopeFormula::Scaling::None};
  if (kind == "proportional") return {settings.positive("factor", 1), max_positions};
  if (kind != "linear" && kind != "llama3" && kind != "yarn") {
    settings.reject(key, "the rope types are default, linear, llama3, proportional and yarn");
  }
  Scaling scaling{.trained_positions =
                      config.size(kTrained, settings.size(kTrained, max_positions))};
  const double stretch =
      static_cast<double>(max_positions) / static_cast<double>(scaling.trained_positions);
  scaling.factor =
      kind == "yarn" ? settings.positive("factor", stretch) : settings.positive("factor");
  if (kind == "linear") scaling.kind = RopeFormula::Scaling::Linear;
  if (kind == "llama3") add_llama3(settings, scaling);
  if (kind == "yarn") add_yarn(settings, static_cast<double>(head_dim), theta, scaling);
  return scaling;
}

// The first values of a head that partial_rotary_factor leaves to turn.
int64_t count_turned(const Config& config, const Config& settings, int64_t head_dim) {
  const Config& place = settings.has(kShare) ? settings : config;
  const auto turned =
      static_cast<int64_t>(static_cast<double>(head_dim) * place.positive(kShare, 1));
  if (turned < 2 || turned > head_dim)
    place.reject(kShare, "from two values to a whole head are rotated");
  return turned;
}

// Proportional rope keeps the pairs of a whole head, and stills the last of them.
bool is_proportional(const Config& settings) {
  return settings.get<std::string>("rope_type", "") == "proportional";
}

void reject_partial(const Config& config, const Config& settings) {
  for (const Config* place : {&config, &settings}) {
    if (place->get(kShare, 1.0) != 1.0 && !is_proportional(settings))
      place->reject(kShare, "whole heads are rotated");
  }
}

RopeSettings rope_from(const Config& config, const Config& settings, int64_t whole_head,
                       int64_t max_positions, double default_theta) {
  const int64_t turned = count_turned(config, settings, whole_head);
  const int64_t head_dim = is_proportional(settings) ? whole_head : turned;
  for (const Config* place : {&config, &settings}) {
    place->reject_if_set("rope_interleaved", "each half of a head is rotated with the other");
  }
  for (const std::string& key : settings.keys()) {
    if (settings.holds<JsonObject>(key)) settings.reject(key, "all layers share one rope");
  }
  if (head_dim % 2 != 0) {
    refuse("{}: rotary positions need an even head size, not {}", config.source(), head_dim);
  }

  const double theta = settings.positive("rope_theta", default_theta);
  const Scaling scaling = read_scaling(config, settings, head_dim, theta, max_positions);
  Rope rope{.head_dim = whole_head,
            .magnitude = static_cast<float>(scaling.magnitude),
            .formula = {theta, scaling.kind, scaling.factor, scaling.trained_positions}};
  for (int64_t i = 0; i < head_dim / 2; ++i) {
    const auto pair = static_cast<double>(i);
    const double frequency =
        i < turned / 2 ? std::pow(theta, -2 * pair / static_cast<double>(head_dim)) : 0;
    const double slowed = scaling.slowed_share(pair, frequency);
    rope.frequencies.push_back(
        static_cast<float>(frequency * (1 - slowed + slowed / scaling.factor)));
  }
  const double stretched = static_cast<double>(scaling.trained_positions) * scaling.factor;
  return {std::move(rope), std::max(max_positions, static_cast<int64_t>(std::min(stretched, 1e9)))};
}

std::vector<float> slowed_by(std::vector<float> frequencies, const Config& settings,
                             std::string_view key) {
  const auto factors = settings.get<std::vector<double>>(key);
  if (factors.size() != frequencies.size() || std::ranges::min(factors) <= 0) {
    refuse("{}: {} must have {} positive numbers, one for each pair of values that is rotated",
           settings.source(), key, frequencies.size());
  }
  for (size_t i = 0; i < factors.size(); ++i)
    frequencies[i] = static_cast<float>(frequencies[i] / factors[i]);
  return frequencies;
}

}  // namespace

Config rope_settings_of(const Config& config) {
  return Config(
      config.get(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters", JsonObject()));
}

RopeSettings read_rope(const Config& config, int64_t head_dim, int64_t max_positions,
                       double default_theta) {
  reject_partial(config, rope_settings_of(config));
  return rope_from(config, rope_settings_of(config), head_dim, max_positions,
                   config.positive("rope_theta", default_theta));
}

RopeSettings read_partial_rope(const Config& config, int64_t head_dim) {
  return rope_from(config, rope_settings_of(config), head_dim,
                   config.size("max_position_embeddings"), config.positive("rope_theta", 10000));
}

RopeSettings read_long_rope(const Config& config, int64_t head_dim) {
  const Config settings = rope_settings_of(config);
  Json unscaled = settings.json();
  unscaled.set("rope_type", "default");
  const int64_t positions = config.size("max_position_embeddings");
  RopeSettings result = rope_from(config, Config({unscaled, settings.source()}), head_dim,
                                  positions, config.positive("rope_theta", 10000));
  Rope& rope = result.rope;
  rope.long_frequencies = slowed_by(rope.frequencies, settings, "long_factor");
  rope.frequencies = slowed_by(rope.frequencies, settings, "short_factor");
  rope.short_length = config.size(kTrained);
  const auto trained = static_cast<double>(rope.short_length);
  const double stretch = settings.positive("factor", static_cast<double>(positions) / trained);
  rope.magnitude = static_cast<float>(settings.positive(
      "attention_factor", stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(trained))));
  return result;
}

Rope read_rope_of(const Config& config, const LayerRope& layers, int64_t head_dim) {
  const Config kinds(config.get("rope_parameters", JsonObject()));
  for (const std::string& key : kinds.keys()) {
    if (key != kFullLayers && key != kSlidingLayers)
      kinds.reject(key, "each kind of layer has its own entry");
  }
  Json settings = kinds.get(layers.kind, JsonObject()).json();
  if (layers.is_scaled) {
    for (const auto& [key, value] : config.get("rope_scaling", JsonObject()).json().members())
      settings.set(key, value);
  }
  const Config own({settings, kinds.source()});
  reject_partial(config, own);
  return rope_from(config, own, head_dim, config.size("max_position_embeddings", 8192),
                   config.positive(layers.theta_key, layers.default_theta))
      .rope;
}

}  // namespace shardtune::models
