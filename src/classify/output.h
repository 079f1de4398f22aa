#pragma once

#include <span>
#include <vector>

#include "forevec/classifier.h"
#include "io/result_table.h"

namespace forevec {

// "label", "confidence" and "second_label".
std::vector<ResultColumn> make_label_columns(std::span<const Classification> results);

}  // namespace forevec
