#pragma once
// The words that stand for an enumeration's values.

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace shardtune {

template <typename T>
struct Named {
  std::string_view word;
  T value;
};

template <typename T>
using Choices = std::initializer_list<Named<T>>;

template <typename T>
std::string_view word_for(Choices<T> choices, T value) {
  for (const Named<T>& choice : choices) {
    if (choice.value == value) return choice.word;
  }
  assertion_failed("every value has a word", __FILE__, __LINE__);
}

template <typename T>
std::optional<T> value_for(Choices<T> choices, std::string_view word) {
  for (const Named<T>& choice : choices) {
    if (choice.word == word) return choice.value;
  }
  return std::nullopt;
}

template <typename T>
std::vector<std::string_view> words_of(Choices<T> choices) {
  std::vector<std::string_view> words;
  for (const Named<T>& choice : choices) words.push_back(choice.word);
  return words;
}

}  // namespace shardtune
