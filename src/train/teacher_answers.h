#pragma once

#include <vector>

#include "train/dataset.h"

namespace forevec::training {

// Joins the texts of `options.data` by id with the file of --answers, which `forevec embed
// --answers` wrote. A pair's output is the most probable answer. Texts without one are skipped.
std::vector<TrainingPair> read_teacher_answers(const TrainOptions& options,
                                               const TeacherAnswerSettings& settings);

}  // namespace forevec::training
