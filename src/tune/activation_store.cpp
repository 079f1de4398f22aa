#include "tune/activation_store.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/system.h"

namespace forevec {
namespace {

// Avoids /tmp, which is often a tmpfs.
std::string get_temporary_directory() {
  return get_environment_variable("TMPDIR").value_or("/var/tmp");
}

}  // namespace

ActivationStore::ActivationStore(std::vector<Readout> readouts, const ModelConfig& model_config,
                                 int row_count)
    : readouts_(std::move(readouts)), byte_offsets_{0} {
  for (const Readout& readout : readouts_) {
    widths_.push_back(model_config.get_width(readout.site));
    byte_offsets_.push_back(byte_offsets_.back() + (sizeof(float) * widths_.back() * row_count));
  }
  std::string path = get_temporary_directory() + "/forevec-XXXXXX";
  descriptor_ = mkstemp(path.data());
  if (descriptor_ < 0 || unlink(path.c_str()) != 0 ||
      ftruncate(descriptor_, static_cast<off_t>(byte_offsets_.back())) != 0) {
    fail_with_errno("cannot create a temporary file in " + get_temporary_directory() +
                    " (see TMPDIR)");
  }
}

ActivationStore::~ActivationStore() { close(descriptor_); }

void ActivationStore::write(int row, std::span<const std::vector<float>> vectors) {
  for (std::size_t index = 0; index < vectors.size(); ++index) {
    const std::size_t byte_count = sizeof(float) * vectors[index].size();
    const auto offset = static_cast<off_t>(byte_offsets_[index] + (row * byte_count));
    if (std::cmp_not_equal(pwrite(descriptor_, vectors[index].data(), byte_count, offset),
                           byte_count)) {
      fail<Error>(
          "cannot store {} MB of vectors in {}; free disk space, set TMPDIR or lower --limit",
          byte_offsets_.back() / 1'000'000, get_temporary_directory());
    }
  }
}

Matrix ActivationStore::read(Site site, int layer, int row_count) const {
  const auto iterator = std::ranges::find_if(readouts_, [&](const Readout& readout) {
    return readout.site == site && readout.layers[0] == layer;
  });
  const std::size_t index = iterator - readouts_.begin();
  Matrix vectors = Matrix::zeros(row_count, widths_.at(index));
  const std::size_t byte_count = sizeof(float) * vectors.values.size();
  const auto offset = static_cast<off_t>(byte_offsets_[index]);
  if (std::cmp_not_equal(pread(descriptor_, vectors.values.data(), byte_count, offset),
                         byte_count)) {
    fail<Error>("cannot read {} bytes back from a file in {}", byte_count,
                get_temporary_directory());
  }
  return vectors;
}

Matrix ActivationStore::read_mean(Site site, std::span<const int> layers, int row_count) const {
  Matrix sum = read(site, layers.front(), row_count);
  for (const int layer : layers.subspan(1)) {
    const Matrix layer_vectors = read(site, layer, row_count);
    for (std::size_t index = 0; index < sum.values.size(); ++index)
      sum.values[index] += layer_vectors.values[index];
  }
  for (float& value : sum.values) value /= static_cast<float>(layers.size());
  return sum;
}

}  // namespace forevec
