#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"

namespace forevec {

// Throws unless the pipeline can give `request.answer_count` words under each instruction.
void check_answer_count(const Pipeline& pipeline, const Request& request);

using AnswerCallback = std::function<void(std::size_t text_index, const TokenizedInput& input,
                                          std::vector<AnswerWord> words)>;

// Like `run_texts`, but also returns the most probable first words of each input's answer. The
// embedding pass gives their first tokens, and further passes of one row per hypothesis complete
// the words.
void run_texts_with_answers(const Pipeline& pipeline, std::span<const std::string> texts,
                            const Request& request, const AnswerCallback& callback);

}  // namespace forevec
