#include "train/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "datasets/bm25.h"
#include "datasets/collection.h"
#include "datasets/records.h"
#include "io/sources.h"
#include "train/teacher_answers.h"

namespace forevec::training {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

bool is_blank(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

std::string get_required_text(const Record& record, std::string_view column) {
  std::string text = record.get_text(column);
  if (is_blank(text)) {
    fail("{} has nothing in the column {:?}; fill it in, or remove the row", record.source_location,
         column);
  }
  return text;
}

Texts get_texts(const Record& record, std::string_view column) {
  Texts texts = record.get_texts(column);
  if (std::ranges::any_of(texts, is_blank)) {
    fail("{} has an empty text in the column {:?}; remove it", record.source_location, column);
  }
  return texts;
}

// Mines BM25 hard negatives lazily, because a short run samples only a few queries.
class HardNegativeMiner {
 public:
  HardNegativeMiner(Collection collection, std::size_t negative_count)
      : collection_(std::move(collection)), negative_count_(negative_count) {
    for (int index = 0; const Document& document : collection_.documents) {
      bm25_.add_document(index++, document.text);
    }
  }

  Texts find_negatives(std::size_t index) {
    const Query& query = collection_.queries[index];
    std::vector<Hit> hits = bm25_.search(query.text, query.candidates);
    std::erase_if(hits, [&](const Hit& hit) { return query.qrels.contains(hit.document_index); });
    std::ranges::sort(hits, {},
                      [](const Hit& hit) { return std::pair(-hit.score, hit.document_index); });
    hits.resize(std::min(hits.size(), negative_count_));
    Texts texts;
    for (const Hit& hit : hits) texts.push_back(collection_.documents[hit.document_index].text);
    return texts;
  }

 private:
  Collection collection_;
  std::size_t negative_count_;
  Bm25 bm25_;
};

class DatasetReader {
 public:
  DatasetReader(const TrainOptions& options, const Settings& settings)
      : settings_(settings),
        task_options_{.split = "train", .table = options.table, .format = options.format} {}

  void read(const std::string& path) {
    ++path_count_;
    if (fs::is_directory(path) && !find_table(path, "corpus", task_options_).empty()) {
      return read_qrels(path);
    }
    // Reads only the "train" split of a directory: its other tables are probably test data.
    const TableFiles files = fs::is_directory(path)
                                 ? find_table(path, task_options_.split, task_options_)
                                 : find_sources({path}, task_options_.format, {});
    if (files.empty()) fail("{} has no table called train; name its files instead", path);
    if (settings_.objective == Objective::contrastive) return read_queries(files);
    read_answers(files);
  }

  void add_pair(TrainingPair pair) {
    digests_ += compute_digest(fmt::format("{} {} {} {}{}{}{}", pair.input.size(),
                                           pair.instruction.size(), pair.output.size(), pair.input,
                                           pair.instruction, pair.output, pair.source));
    pairs_.push_back(std::move(pair));
  }

  Dataset finish() && {
    return {std::move(pairs_),
            [providers = std::move(negative_providers_)](std::size_t query_index) {
              return providers[query_index]();
            },
            compute_digest(digests_)};
  }

 private:
  std::vector<Record> read_records(const TableFiles& files, Texts columns, Texts optional_columns) {
    Records records(files, task_options_, columns.front());
    (settings_.requires_source_column ? columns : optional_columns)
        .push_back(settings_.source_column);
    return records.read(columns, optional_columns);
  }

  [[nodiscard]] std::string get_source_name(const Record& record) const {
    return fmt::format("{} {}", path_count_, record.get_text(settings_.source_column));
  }

  void read_answers(const TableFiles& files) {
    // Without --instruction the column is required, so that a misnamed column is reported.
    const auto records = settings_.instruction
                             ? read_records(files, {"input", "output"}, {"instruction"})
                             : read_records(files, {"input", "output", "instruction"}, {});
    for (const Record& record : records) {
      add_pair({get_required_text(record, "input"), record.get_text("instruction"),
                get_required_text(record, "output"), get_source_name(record),
                record.source_location});
    }
  }

  void read_queries(const TableFiles& files) {
    const Texts optional_columns{"negative", "negatives", "instruction"};
    for (const Record& record : read_records(files, {"query", "positive"}, optional_columns)) {
      const Texts positives = get_texts(record, "positive");
      if (positives.empty())
        fail("{} has no positive; add one, or remove the row", record.source_location);
      for (const std::string& positive : positives) {
        add_pair({get_required_text(record, "query"), record.get_text("instruction"), positive,
                  get_source_name(record), record.source_location, negative_providers_.size()});
      }
      Texts negatives = get_texts(record, "negative");
      for (std::string& text : get_texts(record, "negatives")) negatives.push_back(std::move(text));
      for (const std::string& text : negatives) digests_ += compute_digest(text);
      negative_providers_.emplace_back([negatives = std::move(negatives)] { return negatives; });
    }
  }

  void read_qrels(const std::string& path) {
    if (settings_.objective != Objective::contrastive) {
      fail("{} has a corpus and queries, which only `train contrastive` accepts", path);
    }
    Task task{.path = path};
    Collection collection = read_collection(task, task_options_);
    const std::size_t first_query_index = negative_providers_.size();
    for (std::size_t index = 0; index < collection.queries.size(); ++index) {
      const Query& query = collection.queries[index];
      for (const auto& [document_index, relevance] : query.qrels) {
        if (document_index >= std::ssize(collection.documents)) continue;
        const std::string& text = collection.documents[document_index].text;
        if (is_blank(text)) continue;
        add_pair({query.text, query.shared_instruction + query.instructions.front(), text,
                  std::to_string(path_count_), query.source_location, first_query_index + index});
      }
    }
    negative_providers_.resize(first_query_index + collection.queries.size(),
                               [] { return Texts(); });
    if (settings_.negative_count == 0) return;

    for (const Document& document : collection.documents) digests_ += compute_digest(document.text);
    // Mines 9 extra candidates, so that an unjudged relevant document is not sampled as the
    // negative every time.
    const auto miner =
        std::make_shared<HardNegativeMiner>(std::move(collection), settings_.negative_count + 9);
    for (std::size_t index = first_query_index; index < negative_providers_.size(); ++index) {
      negative_providers_[index] = [miner, query = index - first_query_index] {
        return miner->find_negatives(query);
      };
    }
  }

  const Settings& settings_;
  TaskOptions task_options_;
  int path_count_ = 0;  // Each path counts as a separate source.
  std::vector<TrainingPair> pairs_;
  std::vector<std::function<Texts()>> negative_providers_;  // One per query.
  std::string digests_;
};

}  // namespace

Dataset read_dataset(const TrainOptions& options, const Settings& settings) {
  if (options.data.empty()) fail("there is no training data; name a table or a directory");
  DatasetReader reader(options, settings);
  if (settings.teacher_answers) {
    for (TrainingPair& pair : read_teacher_answers(options, *settings.teacher_answers))
      reader.add_pair(std::move(pair));
  } else {
    for (const std::string& path : options.data) reader.read(path);
  }
  Dataset dataset = std::move(reader).finish();
  if (dataset.pairs.empty()) fail("{} has no relevant document with a text", options.data.front());
  return dataset;
}

}  // namespace forevec::training
