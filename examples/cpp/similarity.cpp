// Shows how the instruction changes the similarity of texts. Usage: similarity [MODEL]

#include <forevec/embedder.h>

#include <iomanip>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  const std::vector<std::string> texts = {
      "The pizza was wonderful, I loved every bite.",
      "The pizza was disgusting, I hated every bite.",
      "The sushi was wonderful, I loved every bite.",
  };
  const forevec::Request request{.instructions = {"Which dish is it?", "How does the guest feel?"}};

  try {
    const forevec::Embedder embedder({.model = argc > 1 ? argv[1] : ""});
    const forevec::Embeddings embeddings = embedder.embed(texts, request);

    std::cout << std::fixed << std::setprecision(3) << "Similarity to: " << texts[0] << '\n';
    for (std::size_t instruction_index = 0; instruction_index < embeddings.instructions;
         ++instruction_index) {
      std::cout << request.instructions[instruction_index] << '\n';
      const auto first_vector = embeddings.vector(0, instruction_index);
      for (std::size_t text_index = 1; text_index < embeddings.texts; ++text_index) {
        const auto other_vector = embeddings.vector(text_index, instruction_index);
        const double cosine =
            std::inner_product(first_vector.begin(), first_vector.end(), other_vector.begin(), 0.0);
        std::cout << "  " << cosine << "  " << texts[text_index] << '\n';
      }
    }
  } catch (const forevec::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
