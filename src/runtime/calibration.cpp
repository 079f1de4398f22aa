#include "runtime/calibration.h"

#include <algorithm>
#include <ranges>
#include <string_view>

namespace forevec {
namespace {

// Changing this text slightly changes every int8 vector. The templates come first, so that
// truncation does not remove them.
constexpr std::string_view calibration_text =
    R"(This sentence : "A woman is slicing onions in a small kitchen." means in one word:"Cooking"
Text: "My parcel arrived nine days late and the box was soaked. Nobody answers the phone!"
Question: What went wrong?
Answer in one word: "Delivery"
The river rose overnight, and by morning the lower fields lay under a metre of brown water. Engineers blamed a blocked culvert; the council promised an inquiry, though few residents expect much from it.
In a trial of 1,248 adults (mean age 57.3 years), the drug lowered systolic pressure by 11% against placebo (95% CI 8-14, p < 0.001). Its effect on kidney function remains unclear.
How do I reset my password? Why is the sky blue, and who first explained it? Can a tenant end a lease early?
honestly the soup was amazing but we waited 45 min for a table :( wouldn't go back @corner_cafe #hungry
Text: "The team lost 3-1 after a red card in the second half."
Question: What is the topic?
Answer in one word: "Football"
Shares fell 2.6% to $84.10 on 12 March 2019, when the bank warned that profits would miss forecasts.
def mean(values: list[float]) -> float:
    return sum(values) / max(len(values), 1)
SELECT name, COUNT(*) FROM orders WHERE total > 100 GROUP BY name;
Le train pour Lyon partira avec vingt minutes de retard. Die Wohnung ist hell, aber leider zu teuer. ¿Dónde está la farmacia más cercana?
今天天气很好，我们去公园散步。Завтра будет дождь.
"You never told me," she whispered, folding the letter twice. He looked at the sea and said nothing.
This sentence : "Prices keep rising while wages stand still." means in one word:"Inflation")";

// Bounds the cost for tokenizers with small vocabularies, which produce many more tokens.
constexpr int max_token_count = 640;

// Encoders treat their special tokens and their first positions differently, so each line is a
// separate sequence.
std::vector<Token> encode_lines(const Tokenizer& tokenizer, const ModelConfig& config) {
  const int max_count = config.max_position_embeddings -
                        std::ssize(tokenizer.get_prefix_special_tokens()) -
                        std::ssize(tokenizer.get_suffix_special_tokens());
  std::vector<Token> tokens;
  for (const auto line : std::views::split(calibration_text, '\n')) {
    tokens.append_range(tokenizer.get_prefix_special_tokens());
    tokens.append_range(tokenizer.encode(std::string_view(line)) |
                        std::views::take(std::max(max_count, 0)));
    tokens.append_range(tokenizer.get_suffix_special_tokens());
    if (tokens.size() >= max_token_count) break;
  }
  return tokens;
}

}  // namespace

std::vector<Token> get_calibration_tokens(const Tokenizer& tokenizer, const ModelConfig& config) {
  if (config.is_encoder && !tokenizer.get_prefix_special_tokens().empty())
    return encode_lines(tokenizer, config);
  std::vector<Token> tokens = tokenizer.encode(calibration_text);
  tokens.insert(tokens.begin(), tokenizer.get_prefix_special_tokens().begin(),
                tokenizer.get_prefix_special_tokens().end());
  std::erase_if(tokens, [&](Token token) { return token >= config.vocab_size; });
  tokens.resize(
      std::min({static_cast<int>(tokens.size()), config.max_position_embeddings, max_token_count}));
  return tokens;
}

}  // namespace forevec
