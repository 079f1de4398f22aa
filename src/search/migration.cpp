#include "search/migration.h"

#include "base/digest.h"
#include "search/format.h"
#include "search/keyword_store.h"

namespace forevec::search {

void migrate_index(Database& database) {
  if (read_format_version(database) == format_version) return;
  database.execute(R"sql(
      DROP TABLE keywords;
      DROP TABLE IF EXISTS keyword_tombstones;
      DROP INDEX rows_by_digest)sql");
  add_format_2_tables(database);
  for (const std::int64_t row_id : collect_integers(database.select("SELECT number FROM rows"))) {
    const StoredRow stored_row = read_row(database, row_id);
    for (std::size_t passage = 0; passage < stored_row.slots.size(); ++passage) {
      database.run("UPDATE passages SET digest = ? WHERE slot = ?",
                   compute_digest(stored_row.get_text_with_heading(passage)),
                   stored_row.slots[passage]);
    }
  }
  write_all_keyword_blocks(database);
}

}  // namespace forevec::search
