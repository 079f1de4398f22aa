#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "cluster/blend.h"
#include "cluster/cluster_labels.h"
#include "cluster/dendrogram.h"
#include "cluster/fit.h"
#include "cluster/layout.h"
#include "cluster/name_choice.h"
#include "cluster/non_answers.h"
#include "cluster/partition.h"
#include "cluster/tree.h"
#include "embed/fixture.h"
#include "forevec/cluster.h"

namespace forevec::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

const CancellationCheck never_cancel = [] {};

// Point i is near axis i % `cluster_count`, offset from the origin.
Matrix make_blobs(int point_count, int cluster_count, int dimensions) {
  Random random(7);
  Matrix matrix = Matrix::zeros(point_count, dimensions);
  for (float& value : matrix.values) value = 5 + 0.2 * random.next_uniform();
  for (int point = 0; point < point_count; ++point) matrix.row(point)[point % cluster_count] += 1;
  return matrix;
}

TEST(Partition, SilhouetteMatchesManualCalculation) {
  const Matrix distances = compute_pairwise_distances({4, 1, {0, 1, 5, 20}});
  // The first two points are 1 apart, and 5 and 4 from the next cluster. Singleton clusters score
  // 0.
  EXPECT_NEAR(compute_silhouette(distances, std::vector{0, 0, 1, 2}), (4 / 5.0 + 3 / 4.0) / 4,
              1e-6);
}

TEST(Partition, RecoversSyntheticClustersAndTheirCount) {
  for (const int cluster_count : {2, 5}) {
    const auto groups =
        cluster_points(make_blobs(40, cluster_count, 24), std::nullopt, never_cancel);
    ASSERT_EQ(groups.size(), cluster_count);
    for (const auto& members : groups) {
      for (const int point : members) EXPECT_EQ(point % cluster_count, members[0] % cluster_count);
    }
  }
}

// The first half shows two clusters, and the second `cluster_count`, at `scale` times the size.
float choose_weight_for_blobs(int cluster_count, float scale) {
  constexpr int point_count = 60;
  const Matrix first = make_blobs(point_count, 2, 8);
  Matrix second = make_blobs(point_count, cluster_count, 8);
  for (float& value : second.values) value *= scale;
  Matrix vectors{point_count, 16};
  for (int row = 0; row < point_count; ++row) {
    vectors.values.append_range(first.row(row));
    vectors.values.append_range(second.row(row));
  }
  return choose_attention_weight(vectors, {std::from_range, std::views::iota(0, point_count)});
}

TEST(Blend, AttentionHasFixedVarianceFractionIfHalvesAgree) {
  for (const float scale : {0.5F, 3.0F}) {
    const float weight = choose_weight_for_blobs(2, scale);
    EXPECT_NEAR(weight * scale / (1 - weight), std::sqrt(0.85 / 0.15), 1e-3);
  }
}

TEST(Blend, AttentionIsIgnoredIfUnrelatedOrConstant) {
  EXPECT_EQ(choose_weight_for_blobs(3, 1), 0);
  EXPECT_EQ(choose_weight_for_blobs(2, 0), 0);
}

TEST(Partition, EqualVectorsFormOneCluster) {
  Random random;
  const Matrix points = center_and_reduce({12, 3, std::vector(36, 0.3F)}, 64, random);
  EXPECT_THAT(points.values, Each(0));
  EXPECT_EQ(cluster_points(points, 4, never_cancel).size(), 1);
  EXPECT_EQ(cluster_points(points, std::nullopt, never_cancel).size(), 1);
}

TEST(Dendrogram, CutFollowsWardLinkage) {
  // Single linkage would isolate the last point: its gap is the widest. Ward's joins it to the
  // smaller group, which increases the sum of squares least.
  const Dendrogram dendrogram(compute_pairwise_distances({7, 1, {0, 0.1, 0.2, 0.3, 3, 3.1, 6.2}}),
                              never_cancel);
  EXPECT_THAT(dendrogram.cut(3), ElementsAre(0, 0, 0, 0, 1, 1, 2));
  EXPECT_THAT(dendrogram.cut(2), ElementsAre(0, 0, 0, 0, 1, 1, 1));
}

TEST(Geometry, FullRankReductionPreservesCosines) {
  const Matrix vectors{4, 5, {3, 1, 1, 1, 1, -1, 1, 1, 1, 1, 2, 2, 1, 1, 1, 0, 0, 1, 1, 1}};
  Random random;
  const Matrix points = center_and_reduce(vectors, 64, random);
  EXPECT_NEAR(dot(points.row(0), points.row(1)), -1, 1e-5);
  EXPECT_NEAR(dot(points.row(0), points.row(2)), std::sqrt(0.5), 1e-5);
}

TEST(Layout, ProjectsUnsampledPointsNearTheirCluster) {
  const Matrix projection = project_to_2d(make_blobs(300, 3, 8), 0, never_cancel, 90);
  EXPECT_EQ(std::ranges::min(projection.values), 0);
  EXPECT_EQ(std::ranges::max(projection.values), 1);
  std::vector<int> groups;
  for (int point = 0; point < projection.row_count; ++point) groups.push_back(point % 3);
  const auto nearest_centroids =
      find_nearest_neighbors(projection, compute_centroids(projection, groups, 3), 1, never_cancel);
  for (int point = 0; point < projection.row_count; ++point)
    EXPECT_EQ(nearest_centroids[point].index, groups[point]);
}

TEST(Layout, HandlesVeryFewPoints) {
  for (int count = 1; count <= 5; ++count) {
    const Matrix projection = project_to_2d(Matrix::zeros(count, 2), 0, never_cancel);
    EXPECT_THAT(projection.values, Each(testing::AllOf(testing::Ge(0), testing::Le(1)))) << count;
  }
}

TEST(DistinctiveWords, ExcludeWordsThatOtherClustersUse) {
  const auto words =
      find_distinctive_words({{"My PARCEL is late", "my parcel, 12 days late", "parcel 12"},
                              {"Ärger: late fee", "late ärger", "a late reply"}});
  EXPECT_THAT(words, ElementsAre(ElementsAre("parcel"), ElementsAre("ärger")));
}

TEST(DistinctiveWords, ExcludeGermanFunctionWordsWithoutStopList) {
  const auto words = find_distinctive_words(
      {{"Die Rechnung ist nicht richtig", "Die Rechnung ist für mich zu hoch",
        "Wo ist die Rechnung für das Abo", "Die Rechnung kam nicht"},
       {"Das Passwort war falsch", "Das Passwort und die App", "Das Passwort war weg",
        "Das Passwort ist abgelaufen"}});
  EXPECT_THAT(words, ElementsAre(ElementsAre("rechnung"), ElementsAre("passwort")));
}

TEST(NonAnswers, AreRecognizedInAnySpelling) {
  for (const char* text : {"N/A", "n.a.", "None.", " - ", "…", "No comment", "I don’t know",
                           "Nothing really, thanks!", "no", "Keine Angabe", "没有"}) {
    EXPECT_TRUE(is_non_answer(text, false)) << text;
  }
  for (const char* text : {"Nothing works", "No refund", "Thank you", "5", ":(", "👎", "late"}) {
    EXPECT_FALSE(is_non_answer(text, false)) << text;
  }
  EXPECT_FALSE(is_non_answer("No.", true));
}

TEST(AnswerFrequencies, WordFormsMatchAndOtherWordsDoNot) {
  EXPECT_TRUE(is_same_word("delays", "delayed"));
  EXPECT_TRUE(is_same_word("bags", "bag"));
  EXPECT_TRUE(is_same_word("cancelled", "cancel"));
  EXPECT_FALSE(is_same_word("car", "card"));
  EXPECT_FALSE(is_same_word("transfer", "transaction"));
  EXPECT_FALSE(is_same_word("austria", "australia"));
}

// Each member is its answer, then the words of its text.
NameEvidence make_evidence(const Texts& members, Answers phrases = {}, Words words = {}) {
  const DistinctTexts distinct(members);
  Corpus corpus{distinct};
  NameEvidence evidence{.distinctive_words = std::move(words), .phrases = std::move(phrases)};
  ClusterMembers indices;
  for (const std::string& member : members) {
    indices.push_back(corpus.answers.size());
    corpus.answers.push_back({{member.substr(0, member.find(' ')), 1}});
    evidence.member_words.push_back(get_unique_words(member));
  }
  evidence.answers = rank_answers(corpus, indices);
  return evidence;
}

TEST(Naming, PrefersPhraseThatIsSpecificToTheCluster) {
  const std::vector clusters{
      make_evidence({"bag lost", "bags lost", "bag gone"},
                    {{"lost bag", 0.1}, {"flight delay", 0.2}, {"bad service", 0.2}}),
      make_evidence({"delay flight", "delay 2", "delays 3"},
                    {{"flight delay", 0.2}, {"bad service", 0.2}})};
  const std::vector<ClusterName> names = choose_names(clusters);
  EXPECT_EQ(names[0].name, "lost bag");
  EXPECT_EQ(names[1].name, "flight delay");
  EXPECT_FALSE(names[0].is_mixed || names[1].is_mixed);
}

TEST(Naming, PrefersLongerNameIfEachWordIsDistinctive) {
  const std::vector clusters{
      make_evidence({"my atm withdrawal", "an atm withdrawal"},
                    {{"withdrawal", 0.2}, {"quick withdrawal", 0.05}, {"ATM withdrawal", 0.02}}),
      make_evidence({"card lost", "card stolen"}, {{"new card", 0.2}})};
  EXPECT_EQ(choose_names(clusters)[0].name, "ATM withdrawal");
}

TEST(Naming, ClusterWithoutProbableAnswerIsMixed) {
  const std::vector clusters{
      make_evidence({"crew", "food", "seat", "wifi", "fee", "queue"}, {{"rude crew", 0.0005}})};
  const ClusterName name = choose_names(clusters)[0];
  EXPECT_TRUE(name.is_mixed);
  EXPECT_EQ(name.name, "mixed: rude crew, fee");
}

TEST(Naming, PhraseThatMembersOfLargeClusterDoNotSupportIsRejected) {
  const std::vector clusters{
      make_evidence({"1", "2", "3", "4", "5", "6", "7", "8", "9"}, {{"lost wallet", 0.01}})};
  EXPECT_TRUE(choose_names(clusters)[0].is_mixed);
}

TEST(Naming, FunctionWordIsNeverAName) {
  const std::vector clusters{
      make_evidence({"the fee", "the fees", "The fee"}, {{"it is", 0.5}}, {"their", "fee"})};
  EXPECT_EQ(choose_names(clusters)[0].name, "fee");
}

TEST(Naming, SynonymousClustersHaveOverlappingNames) {
  const std::vector clusters{
      make_evidence({"the"}, {{"lost luggage", 0.5}, {"lost baggage", 0.3}}),
      make_evidence({"the"}, {{"lost luggage", 0.3}, {"lost baggage", 0.5}}),
      make_evidence({"the"}, {{"lost luggage", 0.05}, {"damaged luggage", 0.5}})};
  const std::vector<ClusterName> names = choose_names(clusters);
  EXPECT_GT(compute_name_overlap(names[0], names[1]), 0.6);
  EXPECT_LT(compute_name_overlap(names[0], names[2]), 0.2);
}

TEST(Naming, NamesDifferFromEachOtherAndFromSavedNames) {
  const std::vector clusters{make_evidence({"box wet", "box wet"}, {}, {"box", "wet"}),
                             make_evidence({"box", "box"})};
  const std::vector<ClusterName> names = choose_names(clusters, {"Box"});
  EXPECT_EQ(names[0].name, "box (wet)");
  EXPECT_EQ(names[1].name, "box #2");
}

TEST(Tree, NearbyClustersMergeOnlyIfTheirAnswersAgree) {
  const DistinctTexts distinct(Texts{"a", "b", "c"});
  // The cosine between any two is 0.5.
  Corpus corpus{distinct, {3, 3, {1, 1, 0, 1, 0, 1, 0, 1, 1}}};
  for (int row = 0; row < 3; ++row) normalize(corpus.points.row(row));
  corpus.answers = {{{"delays", 1}}, {{"luggage", 1}}, {{"Delayed", 1}}};
  Tree tree{{ClusterMembers{0}}, {ClusterMembers{1}}, {ClusterMembers{2}}};
  merge_synonymous_clusters(tree, corpus);
  EXPECT_EQ(tree, (Tree{{ClusterMembers{0}, ClusterMembers{2}}, {ClusterMembers{1}}}));
}

// Returns the clusters of the rows from `first_row` up to `end_row` of `points`.
std::vector<int> fit_rows(ClusterModel& model, const Matrix& points, int first_row, int end_row,
                          int excluded_label = -1) {
  Texts texts;
  Matrix selected{.column_count = points.column_count};
  ClusterMembers indices;
  for (int row = first_row; row < end_row; ++row) {
    if (row % 4 == excluded_label) continue;
    texts.push_back(std::to_string(row));
    selected.values.append_range(points.row(row));
    indices.push_back(selected.row_count++);
  }
  const DistinctTexts distinct(texts);
  Corpus corpus{distinct, selected, std::vector<std::vector<AnswerWord>>(texts.size())};
  std::vector<int> clusters = fit_model(model, corpus, indices, {}, never_cancel);
  for (int& cluster : clusters) cluster = model.leaves[cluster].cluster;
  return clusters;
}

TEST(Fit, HeldOutLabelFormsNewClusterAndOtherRowsJoinSavedOnes) {
  const Matrix points = make_blobs(120, 4, 24);
  ClusterModel model;
  const std::vector<int> earlier = fit_rows(model, points, 0, 60, 3);
  ASSERT_EQ(model.clusters.size(), 3);
  const std::vector<int> later = fit_rows(model, points, 60, 120);
  EXPECT_EQ(model.clusters.size(), 4);
  for (int row = 0; row < 60; ++row) EXPECT_EQ(later[row], row % 4 == 3 ? 3 : earlier[row % 4]);
}

TEST(Fit, SingleRowIsNewOnlyIfItFitsNoSavedCluster) {
  const Matrix points = make_blobs(64, 4, 24);
  ClusterModel model;
  const std::vector<int> earlier = fit_rows(model, points, 0, 60, 3);
  EXPECT_THAT(fit_rows(model, points, 61, 62), ElementsAre(earlier[1]));
  EXPECT_THAT(fit_rows(model, points, 63, 64), ElementsAre(3));
}

class Cluster : public TinyModelTest {};

TEST_F(Cluster, DuplicatesShareClusterAndEmptyTextsHaveNone) {
  const Texts texts{"a cat", "", "1234567", "a cat", " \n", "a cat"};
  const Grouping grouping = cluster(Embedder(make_options()), texts, {.groups = 2, .map = true})[0];
  EXPECT_THAT(grouping.clusters, ElementsAre(0, Grouping::none, 1, 0, Grouping::none, 0));
  EXPECT_EQ(grouping.groups[0].size, 3);
  EXPECT_THAT(grouping.groups[1].examples, ElementsAre(2));
  EXPECT_EQ(to_vector(std::span(grouping.map).first(2)),
            to_vector(std::span(grouping.map).last(2)));
}

TEST_F(Cluster, ClustersWithSynonymousNamesMergeAndAreRenumberedBySize) {
  const DistinctTexts distinct(Texts{"1", "2", "3", "4", "5", "6", "7"});
  const std::vector leaves{0, 0, 0, 1, 1, 2, 2};
  const Texts answers{"luggage", "delays", "delayed"};
  ClusterModel model{.clusters = std::vector<ClusterModel::Cluster>(3),
                     .leaves = {{.cluster = 0}, {.cluster = 1}, {.cluster = 2}},
                     .centroids = {3, 2, {-1, 0, 1, 0, 0.28, 0.96}}};
  Corpus corpus{distinct, {.column_count = 2}};
  for (const int leaf : leaves) {
    corpus.points.values.append_range(model.centroids.row(leaf));
    corpus.answers.push_back({{answers[leaf], 1}});
  }
  name_new_clusters(model, corpus, leaves, true, Embedder(make_options()).pipeline(), never_cancel);
  ASSERT_EQ(model.clusters.size(), 2);
  EXPECT_EQ(model.clusters[0].name, "delayed");
  EXPECT_EQ(model.clusters[1].name, "luggage");
  EXPECT_EQ(model.leaves[0].cluster, 1);
  EXPECT_EQ(model.leaves[1].name, "delays");
  EXPECT_EQ(model.leaves[2].cluster, 0);
}

TEST_F(Cluster, OnlyNonAnswersGiveOneCluster) {
  const Grouping grouping = cluster(Embedder(make_options()), Texts{"n/a", "-"}, {.map = true})[0];
  ASSERT_EQ(grouping.groups.size(), 1);
  EXPECT_TRUE(grouping.groups[0].is_non_answer);
  EXPECT_THAT(grouping.clusters, ElementsAre(0, 0));
}

TEST_F(Cluster, ResumesFromCachedVectorsAfterCancellation) {
  Texts texts;
  for (int text = 0; text < 260; ++text) texts.push_back(std::to_string(text));
  const Embedder embedder(make_options({.prompt_template = "{text}", .layers = "0"}));
  struct Stop {};
  // Runs until clustering starts or `limit` texts are embedded. Returns the first progress count.
  const auto get_first_progress = [&](const Embedder& current_embedder, std::int64_t limit) {
    std::optional<std::int64_t> first_count;
    const auto progress = [&](std::string_view task, std::int64_t completed_count, std::int64_t) {
      if (task == "Embedding") first_count = first_count.value_or(completed_count);
      if (task == "Clustering" || completed_count >= limit) throw Stop();
    };
    EXPECT_THROW(cluster(current_embedder, texts, {.request = {.progress = progress}}), Stop);
    return first_count;
  };
  EXPECT_EQ(get_first_progress(embedder, 257), 0);
  EXPECT_EQ(get_first_progress(embedder, 999), 256);
  EXPECT_EQ(get_first_progress(embedder, 999), std::nullopt);

  // A new text is the only one to be embedded, after an insertion and a deletion too.
  texts.front() = "new";
  texts.pop_back();
  EXPECT_EQ(get_first_progress(embedder, 999), texts.size() - 1);
  EXPECT_EQ(get_first_progress(embedder.with({.max_tokens = 20}), 0), 0);
}

TEST_F(Cluster, RejectsInvalidClusterCountOrEmptyInput) {
  const auto get_validation_error = [](const Texts& texts, int cluster_count) {
    return get_input_error([&] { check_clustering(texts, {.groups = cluster_count}); });
  };
  EXPECT_THAT(get_validation_error({"a", "a", "b"}, 3),
              HasSubstr("3 clusters cannot be made of 2 distinct"));
  EXPECT_THAT(get_validation_error({"", " "}, 1), HasSubstr("no text"));
  EXPECT_THAT(get_validation_error({"a"}, 0), HasSubstr("from 1 to 500"));
}

}  // namespace
}  // namespace forevec::test
