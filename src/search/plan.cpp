#include "search/plan.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>
#include <set>
#include <sstream>
#include <string_view>
#include <utility>

#include "base/digest.h"
#include "search/format.h"
#include "search/loss_guard.h"
#include "search/words.h"

namespace forevec::search {
namespace {

bool is_file_source(const InputSource& source) {
  return source.kind == InputSource::Kind::file || source.kind == InputSource::Kind::deleted_file;
}

// Reads all rows of a file source. For other sources, which may be far larger than the input, reads
// only the rows whose id is in `staged_rows`.
std::vector<RowDigests> read_stored_digests(Database& database, const InputSource& source,
                                            const std::vector<RowDigests>& staged_rows) {
  const std::string& name = source.get_stored_name();
  std::vector<RowDigests> digests;
  const auto append_rows = [&](Statement rows) {
    while (rows.step()) {
      IndexRow row{rows.get_text(1), rows.get_text(2), name,
                   read_columns(database, rows.get_integer(0))};
      if (row.id == name) row.id = source.record.name;  // As `rename_source` does.
      digests.push_back(compute_row_digests(rows.get_integer(0), row));
      digests.back().markup_digest = read_markup_digest(database, rows.get_integer(0));
    }
  };
  if (is_file_source(source)) {
    append_rows(database.select("SELECT number, id, text FROM rows WHERE source = ?", name));
  } else {
    for (const RowDigests& row : staged_rows) {
      append_rows(database.select("SELECT number, id, text FROM rows WHERE source = ? AND id = ?",
                                  name, row.id));
    }
  }
  std::ranges::sort(digests, {}, &RowDigests::row_id);
  return digests;
}

// Pairs staged rows with the stored rows that they update.
class RowMatcher {
 public:
  RowMatcher(const std::vector<RowDigests>& staged_rows, const std::vector<RowDigests>& stored_rows)
      : staged_rows_(staged_rows),
        stored_rows_(stored_rows),
        matches_(staged_rows.size()),
        is_matched_(stored_rows.size()) {}

  // Matches the unmatched rows by `key`: those with an id if `has_id`, else those without. Rows
  // with equal keys are matched in order.
  void match_by(std::string RowDigests::* key, bool has_id) {
    const auto is_eligible = [&](std::size_t index) {
      return matches_[index] == nullptr && staged_rows_[index].id.empty() != has_id;
    };
    const auto indices = std::views::iota(0UZ, staged_rows_.size());
    if (std::ranges::none_of(indices, is_eligible)) return;

    std::multimap<std::string_view, std::size_t> candidates;
    for (std::size_t index = 0; index < stored_rows_.size(); ++index) {
      if (!is_matched_[index]) candidates.emplace(stored_rows_[index].*key, index);
    }
    for (const std::size_t index : indices | std::views::filter(is_eligible)) {
      const auto candidate = candidates.lower_bound(staged_rows_[index].*key);
      if (candidate == candidates.end() || candidate->first != staged_rows_[index].*key) continue;
      matches_[index] = &stored_rows_[candidate->second];
      is_matched_[candidate->second] = true;
      candidates.erase(candidate);
    }
  }

  // Null for a new row.
  [[nodiscard]] const RowDigests* get_match(std::size_t staged_index) const {
    return matches_[staged_index];
  }
  [[nodiscard]] bool is_matched(std::size_t stored_index) const {
    return is_matched_[stored_index];
  }

 private:
  const std::vector<RowDigests>& staged_rows_;
  const std::vector<RowDigests>& stored_rows_;
  std::vector<const RowDigests*> matches_;
  std::vector<bool> is_matched_;
};

std::int64_t find_max_numeric_id(const std::vector<RowDigests>& rows) {
  constexpr std::size_t max_digits = 15;  // Prevents overflow when the id is incremented.
  std::int64_t max_id = 0;
  for (const RowDigests& row : rows) {
    std::int64_t id = 0;
    const char* end = row.id.data() + row.id.size();
    if (row.id.size() <= max_digits && std::from_chars(row.id.data(), end, id).ptr == end) {
      max_id = std::max(max_id, id);
    }
  }
  return max_id;
}

std::set<std::string> collect_words(const std::string& text) {
  std::istringstream stream(segment_words(text));
  return {std::from_range, std::views::istream<std::string>(stream)};
}

// Whether most of the old text's distinct words are missing from the new one.
bool is_rewritten(const std::string& old_text, const std::string& new_text) {
  const std::set<std::string> old_words = collect_words(old_text);
  const std::set<std::string> new_words = collect_words(new_text);
  const auto is_missing = [&](const std::string& word) { return !new_words.contains(word); };
  return std::ranges::count_if(old_words, is_missing) * 2 > std::ssize(old_words);
}

std::string collapse_blank_lines(std::string_view text) {
  std::string collapsed;
  for (const char byte : text) {
    if (byte != '\n' || !(collapsed.empty() || collapsed.ends_with("\n\n"))) collapsed += byte;
  }
  return collapsed;
}

// A document that format 1 stored keeps its passages until its file changes. That format stored the
// file's text with single blank lines.
bool is_unchanged(StagingTable& staging_table, const InputSource& source,
                  const RowDigests& staged_row, const RowDigests& stored_row) {
  if (is_file_source(source) && stored_row.markup_digest.empty() &&
      !staged_row.markup_digest.empty()) {
    return compute_digest(collapse_blank_lines(
               staging_table.read_row(staged_row.row_id).row.text)) == stored_row.text_digest;
  }
  return staged_row.content_digest == stored_row.content_digest &&
         staged_row.markup_digest == stored_row.markup_digest;
}

// Adds one source's changes to `plan`.
SourceLoss plan_source(Database& database, StagingTable& staging_table, std::size_t source_index,
                       Plan& plan) {
  InputSource& source = staging_table.sources[source_index];
  const bool removes_missing = is_file_source(source) && !staging_table.keep_missing;
  const std::vector<RowDigests> staged_rows = staging_table.read_digests(source_index);

  const Transaction read_transaction(database, Transaction::Kind::read);
  const std::vector<RowDigests> stored_rows = read_stored_digests(database, source, staged_rows);
  RowMatcher matcher(staged_rows, stored_rows);
  matcher.match_by(&RowDigests::id, true);
  matcher.match_by(&RowDigests::content_digest, false);
  // With `keep_missing`, the same text with different column values is a new row.
  if (removes_missing) matcher.match_by(&RowDigests::text_digest, false);

  source.record.last_row_id = std::max(source.record.last_row_id, find_max_numeric_id(stored_rows));
  std::int64_t last_row_id = std::max(source.record.last_row_id, find_max_numeric_id(staged_rows));

  SourceChanges changes{source.record.name};
  if (source.get_stored_name() != changes.source) changes.moved_from = source.get_stored_name();
  SourceLoss loss{.source = &source, .staged_count = std::ssize(staged_rows)};
  for (const auto& [index, row] : std::views::enumerate(staged_rows)) {
    const RowDigests* match = matcher.get_match(index);
    if (match != nullptr && is_unchanged(staging_table, source, row, *match)) {
      ++changes.unchanged;
      continue;
    }
    if (row.is_blank) ++plan.summary.empty;
    if (match == nullptr) {
      ++changes.added;
      plan.writes.emplace_back(row.row_id, row.id.empty() ? std::to_string(++last_row_id) : row.id,
                               row.id.empty());
      continue;
    }
    ++changes.changed;
    plan.writes.emplace_back(row.row_id, match->id);
    if (match->is_blank || match->text_digest == row.text_digest) continue;
    ++loss.replaced_count;
    const auto is_text_rewritten = [&] {
      return is_rewritten(read_row(database, match->row_id).row.text,
                          staging_table.read_row(row.row_id).row.text);
    };
    if (is_file_source(source) && staging_table.keep_missing && is_text_rewritten())
      ++loss.collision_count;
    if (stored_rows.size() > 1) continue;
    loss.is_emptied = row.is_blank;
    loss.is_rewritten = is_text_rewritten();
  }
  for (const auto& [index, row] : std::views::enumerate(stored_rows)) {
    if (!removes_missing || matcher.is_matched(index)) continue;
    ++changes.removed;
    plan.removals.push_back(row.row_id);
  }

  loss.removed_count = changes.removed;
  if (loss.removed_count + loss.replaced_count > 0) {
    loss.stored_count = *database.select_integer("SELECT count(*) FROM rows WHERE source = ?",
                                                 source.get_stored_name());
  }
  plan.summary.added += changes.added;
  plan.summary.changed += changes.changed;
  plan.summary.unchanged += changes.unchanged;
  plan.summary.removed += changes.removed;
  if (changes.moved_from || changes.added + changes.changed + changes.removed > 0) {
    plan.summary.sources.push_back(std::move(changes));
  }
  return loss;
}

}  // namespace

Plan make_plan(Database& database, StagingTable& staging_table) {
  Plan plan;
  std::vector<SourceLoss> losses;
  for (std::size_t index = 0; index < staging_table.sources.size(); ++index) {
    losses.push_back(plan_source(database, staging_table, index, plan));
  }
  plan.summary.requires_force = describe_large_losses(losses, staging_table.directories);
  return plan;
}

}  // namespace forevec::search
