#include "forevec/classifier.h"

#include <gmock/gmock.h>

#include "embed/fixture.h"

namespace forevec {
namespace {

using testing::HasSubstr;

class ClassifierTest : public test::TinyModelTest {
 protected:
  const ClassifierOptions classifier_options{
      .instruction = "Why?",
      .labels = {{"billing", "charged wrongly"}, {"login"}},
      .examples = {{"The parcel never came.", "delivery"}, {"Locked out", " Login"}}};
};

TEST_F(ClassifierTest, PlannedEmbeddingMatchesOneCall) {
  const Embedder embedder(make_options());
  const test::Texts texts{"The parcel never came.", "", "I paid twice."};
  const ClassifierPlan plan = make_classifier_plan(embedder, classifier_options);
  const Classifier classifier(plan, plan.embedder.embed(plan.reference_texts, plan.request));
  const auto actual = classifier.classify(plan.embedder.embed(texts, plan.request));
  const auto expected = classify(embedder, texts, classifier_options);
  for (std::size_t row = 0; row < texts.size(); ++row) {
    EXPECT_EQ(actual.at(row).label, expected.at(row).label);
    EXPECT_NEAR(actual[row].confidence, expected[row].confidence, 1e-3);
  }
  EXPECT_GT(actual[0].confidence, 1.0 / 3);
  EXPECT_EQ(actual[1].label, std::nullopt);
}

TEST_F(ClassifierTest, WrongEmbeddingShapeIsRejected) {
  const Embedder embedder(make_options());
  const ClassifierPlan plan = make_classifier_plan(embedder, classifier_options);
  const Embeddings one_vector = plan.embedder.embed(test::Texts{"a"}, plan.request);
  EXPECT_THAT(test::get_input_error([&] { return Classifier(plan, one_vector); }),
              HasSubstr("the classifier expects"));
  const Embeddings other_vectors = embedder.embed(plan.reference_texts, plan.request);
  EXPECT_THAT(test::get_input_error([&] { return Classifier(plan, other_vectors); }),
              HasSubstr("the classifier expects"));
}

}  // namespace
}  // namespace forevec
