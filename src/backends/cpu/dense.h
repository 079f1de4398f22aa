#pragma once

#include "base/matrix.h"

namespace forevec::cpu {

// Computes `sum` += `scale` * `a` x `b` in f32 on the calling thread. For matrices that change and
// so cannot be prepacked.
void accumulate_matmul(float scale, MatrixView a, MatrixView b, float* sum);

}  // namespace forevec::cpu
