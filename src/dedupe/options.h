#pragma once

#include "forevec/dedupe.h"

namespace forevec {

// Throws an InputError for options that are invalid with any model.
void check_dedupe_options(const DedupeOptions& options);

}  // namespace forevec
