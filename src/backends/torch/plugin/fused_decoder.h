#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "backends/torch/plugin/fused_operations.h"

namespace forevec::libtorch {

// Runs batches through FusedOperations, and replays small ones as CUDA graphs.
class FusedDecoder {
 public:
  // Without `cuda`, the kernels run on the host.
  FusedDecoder(const ModelContext& context, CudaDevice* cuda) : context_(context), cuda_(cuda) {}

  // Like `run_decoder`. The results are valid until the next call.
  Tensors run(const DeviceModel& device_model, Batch batch,
              const std::vector<BatchOutputRequest>& requests, const YieldCallback& on_yield,
              PrefixCursor prefix_cursor);

 private:
  struct Graph {
    CudaHandle executable;  // Null until a second batch has the signature.
    Tensor indices;
    Tensors results;
  };

  Tensors replay_graph(const BatchPlan& plan, const CachedPrefix* prefix,
                       const std::function<Tensors(Tensor)>& execute);

  const ModelContext& context_;
  CudaDevice* cuda_;

  std::map<std::vector<std::int64_t>, Graph> graphs_;  // By signature.
  std::int64_t memory_release_count_ = 0;              // The value when `graphs_` were captured.
};

}  // namespace forevec::libtorch
