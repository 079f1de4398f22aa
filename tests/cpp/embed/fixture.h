#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "forevec/embedder.h"
#include "support/input_error.h"
#include "support/temporary_directory.h"
#include "support/tiny_model.h"

namespace forevec::test {

using Texts = std::vector<std::string>;

inline const Texts all_methods = {
    "auto", "answer-distribution", "aligned-wva", "wva", "va", "mean", "last", "echo", "meta-eol"};

inline std::vector<float> to_vector(std::span<const float> vector) {
  return {vector.begin(), vector.end()};
}

inline double dot(std::span<const float> a, std::span<const float> b) {
  EXPECT_EQ(a.size(), b.size());
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

inline std::vector<float> embed_text(const Embedder& embedder, const std::string& text,
                                     const Request& request = {}) {
  return embedder.embed(Texts{text}, request).values;
}

// Fixture with a tiny model, whose tokens are bytes, and an isolated cache directory.
class TinyModelTest : public testing::Test {
 protected:
  TinyModelTest() {
    setenv("FOREVEC_CACHE", cache_directory.path().c_str(), 1);
    TinyModel{}.write(directory.path());
  }

  [[nodiscard]] Options make_options(const RecipeOptions& recipe = {},
                                     Precision precision = Precision::f32,
                                     int thread_count = 1) const {
    return {.model = directory.path(),
            .recipe = recipe,
            .precision = precision,
            .threads = thread_count};
  }

  [[nodiscard]] std::string get_load_error(const RecipeOptions& recipe = {}) const {
    return get_input_error([&] { return Embedder(make_options(recipe)); });
  }

  TemporaryDirectory cache_directory;
  TemporaryDirectory directory;
};

}  // namespace forevec::test
