#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "recipe/recipe.h"

namespace forevec {

// `matrix` has one row per output. `bias` may be empty.
Dense make_dense_layer(Matrix matrix, std::vector<float> bias = {});

// Reads the tensors `<name>.weight` and, if `dense.has_bias`, `<name>.bias`.
void load_dense_weights(Dense& dense, const std::filesystem::path& file, const std::string& name);

void softmax(std::span<float> values);

std::vector<float> apply_dense(const Dense& dense, std::span<const float> input);

// Projects `input` onto fixed orthonormal directions. They must never change, since stored vectors
// depend on them.
std::vector<float> apply_random_projection(std::span<const float> input, int dimensions);

}  // namespace forevec
