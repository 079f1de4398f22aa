#include "dedupe/calibration.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "math/random.h"

namespace forevec {
namespace {

// Consecutive texts have one subject and share words, but are not duplicates. They are
// model-written, and occur in no evaluation set.
constexpr auto calibration_texts = std::to_array<std::string_view>({
    "The printer on the second floor is out of toner.",
    "The printer on the second floor keeps jamming.",
    "How do I change my delivery address?",
    "How do I change my delivery date?",
    "The parcel arrived late, and the box was soaked.",
    "The parcel never arrived, although it shows as delivered.",
    "Heavy rain closed the mountain road on Monday.",
    "Snow is expected on the mountain road next week.",
    "The app crashes when I upload a photo.",
    "The app is very slow when I open the photo gallery.",
    "I would like to cancel my gym membership.",
    "I would like to pause my gym membership for the summer.",
    "The council approved a new bridge over the river.",
    "The council delayed repairs to the old river bridge.",
    "My tomato plants have yellow leaves.",
    "My tomato plants have flowers but no fruit.",
    "Please send me the invoice for last month.",
    "Last month's invoice has the wrong company name on it.",
    "The striker scored twice in the second half.",
    "The striker was injured early in the second half.",
    "Is the museum open on public holidays?",
    "Is the museum free for students?",
    "Our dishwasher leaks whenever it runs the long program, and the floor is starting to warp.",
    "Our dishwasher stops halfway through the long program, and the plates come out dirty.",
    "The battery barely lasts until lunchtime.",
    "The battery gets hot while it is charging.",
    "Sort a list of records by date",
    "Filter a list of records by date",
    "She teaches chemistry at the local college.",
    "She studied chemistry at a college abroad.",
    "The landlord raised the rent again without any notice, so we are looking for a new flat.",
    "The landlord still has not fixed the heating in our flat, so we are withholding the rent.",
    "Add two eggs and whisk until smooth.",
    "Boil two eggs and let them cool.",
    "I was charged a fee that nobody had mentioned.",
    "I was charged twice for the same repair.",
    "The meeting has been moved to the large conference room.",
    "The meeting in the large conference room has been called off.",
    "Where can I park near the stadium?",
    "Where can I eat near the stadium?",
    "The patient reports a dry cough and a mild fever since the weekend.",
    "The patient reports back pain and poor sleep since the accident.",
    "Shares in the carmaker fell after the recall.",
    "The carmaker plans to open a factory after strong sales.",
    "The night train was clean and quiet, but I could not find anywhere to store my bicycle.",
    "The night train was crowded and noisy, and I could not get any sleep in my seat.",
    "Password reset email does not arrive",
    "Password reset link has expired",
});

// Cosine distances differ between models mostly by a factor, so the threshold is a fraction of the
// distance between related texts. The fraction was chosen on development data.
constexpr float related_distance_fraction = 0.3F;

// Inputs that are all close together, such as long texts under mean pooling, lower the limit.
constexpr float input_distance_fraction = 0.18F;
constexpr int min_input_count = 16;
constexpr int sampled_pair_count = 2000;

float compute_distance(const Matrix& vectors, int first_row, int second_row) {
  return 1 - dot(vectors.row(first_row), vectors.row(second_row));
}

float compute_quantile(std::vector<float> values, double fraction) {
  const auto nth_value = values.begin() + static_cast<int>(fraction * values.size());
  std::ranges::nth_element(values, nth_value);
  return *nth_value;
}

}  // namespace

std::vector<std::string> get_calibration_texts() {
  return {calibration_texts.begin(), calibration_texts.end()};
}

float calibrate_threshold(const Matrix& calibration_vectors, const Matrix& input_vectors) {
  std::vector<float> distances;
  for (int row = 0; row < calibration_vectors.row_count; row += 2) {
    distances.push_back(compute_distance(calibration_vectors, row, row + 1));
  }
  const float max_distance = related_distance_fraction * compute_quantile(distances, 0.5);
  const int input_count = input_vectors.row_count;
  if (input_count < min_input_count) return 1 - max_distance;

  distances.clear();
  for (Random random; distances.size() < sampled_pair_count;) {
    const int row = random.next_index(input_count);
    const int other_row = (row + 1 + random.next_index(input_count - 1)) % input_count;
    distances.push_back(compute_distance(input_vectors, row, other_row));
  }
  // A high quantile, because most inputs may be duplicates of one text.
  return 1 - std::min(max_distance, input_distance_fraction * compute_quantile(distances, 0.9));
}

}  // namespace forevec
