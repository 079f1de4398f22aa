#include "search/loss_guard.h"

#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <optional>

namespace forevec::search {
namespace {

namespace fs = std::filesystem;
using Kind = InputSource::Kind;

bool is_majority(std::int64_t count, std::int64_t total) { return count * 2 > total; }

bool has_moved(const InputSource& source) {
  return source.stored_record && source.stored_record->path != source.record.path;
}

bool is_large_loss(const SourceLoss& loss) {
  const InputSource& source = *loss.source;
  // Unnamed pipes share one source, so a pipe whose ids mostly collide may be unrelated data.
  if (source.kind == Kind::pipe && source.record.name.empty() && loss.replaced_count > 1 &&
      is_majority(loss.replaced_count, loss.staged_count)) {
    return true;
  }
  // Likewise for a file that accumulates rows, if a new export restarts its ids at 1.
  if (loss.collision_count > 1 && is_majority(loss.collision_count, loss.staged_count)) return true;
  if (!is_majority(loss.removed_count + loss.replaced_count, loss.stored_count)) return false;
  if (loss.stored_count > 1 || source.kind == Kind::pipe) return true;

  // A document is one row. Editing or deleting one is routine, so the check applies to its
  // directory instead.
  if (source.kind == Kind::deleted_file) return false;
  return loss.removed_count > 0 || loss.is_emptied || (loss.is_rewritten && has_moved(source));
}

std::string describe_loss(const SourceLoss& loss) {
  const InputSource& source = *loss.source;
  std::string cause;
  if (source.kind == Kind::deleted_file) {
    cause = "; the file no longer exists";
  } else if (has_moved(source)) {
    cause = fmt::format("; they came from {:?}", source.stored_record->path.native());
  } else if (source.kind == Kind::pipe) {
    cause = "; to keep both sets of rows, name this one with --source";
  }
  return fmt::format(
      "{}: of {} rows, {} would be removed and {} replaced{}",
      source.record.name.empty() ? "the unnamed source" : fmt::format("{:?}", source.record.name),
      loss.stored_count, loss.removed_count, loss.replaced_count, cause);
}

// Counts of stored sources, at any depth.
struct DirectoryLoss {
  std::int64_t stored_count = 0;
  std::int64_t deleted_count = 0;
  std::int64_t rewritten_count = 0;
};

bool is_large_loss(const DirectoryLoss& loss) {
  constexpr std::int64_t min_rewritten_count = 3;  // Fewer rewritten files count as ordinary edits.
  const std::int64_t rewritten_count =
      loss.rewritten_count >= min_rewritten_count ? loss.rewritten_count : 0;
  return is_majority(loss.deleted_count + rewritten_count, loss.stored_count);
}

std::map<fs::path, DirectoryLoss> count_directory_losses(
    const std::vector<SourceLoss>& losses, const std::vector<DirectoryRecord>& directories) {
  const auto is_scanned = [&](const fs::path& path) { return is_under_any(path, directories); };
  std::map<fs::path, DirectoryLoss> counts;
  for (const SourceLoss& loss : losses) {
    const InputSource& source = *loss.source;
    if (!source.stored_record) continue;
    fs::path path =
        is_scanned(source.stored_record->path) ? source.stored_record->path : source.record.path;
    while (path.has_relative_path() && is_scanned(path = path.parent_path())) {
      DirectoryLoss& directory = counts[path];
      ++directory.stored_count;
      if (source.kind == Kind::deleted_file && loss.removed_count > 0) ++directory.deleted_count;
      if (loss.is_rewritten) ++directory.rewritten_count;
    }
  }
  return counts;
}

}  // namespace

std::vector<std::string> describe_large_losses(const std::vector<SourceLoss>& losses,
                                               const std::vector<DirectoryRecord>& directories) {
  std::vector<std::string> lines;
  // A directory sorts directly before its subdirectories.
  std::optional<fs::path> reported_directory;
  for (const auto& [path, loss] : count_directory_losses(losses, directories)) {
    if (!is_large_loss(loss) || (reported_directory && is_under(path, *reported_directory)))
      continue;
    reported_directory = path;
    lines.push_back(
        fmt::format("the directory {:?}: of {} files, {} would be removed and {} replaced",
                    path.native(), loss.stored_count, loss.deleted_count, loss.rewritten_count));
  }
  for (const SourceLoss& loss : losses) {
    if (is_large_loss(loss)) lines.push_back(describe_loss(loss));
  }
  return lines;
}

}  // namespace forevec::search
