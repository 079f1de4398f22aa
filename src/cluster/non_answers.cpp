#include "cluster/non_answers.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>
#include <string>

#include "ffi/words.h"

namespace forevec {
namespace {

using KeySet = std::set<std::string, std::less<>>;

constexpr std::size_t max_text_bytes = 60;

void erase_all(std::string& text, std::string_view part) {
  while (text.contains(part)) text.erase(text.find(part), part.size());
}

// The lower-case words, joined without separators, so that "N/A", "n.a." and "na" are equal.
// Filler words are omitted.
std::string make_key(std::string_view text) {
  static const KeySet ignored_words{
      "i",     "really", "sorry", "thanks", "thank",      "you",      "have",
      "at",    "all",    "else",  "much",   "further",    "so",       "far",
      "yet",   "right",  "now",   "in",     "particular", "specific", "additional",
      "other", "ich",    "danke", "je",     "merci",      "gracias"};
  std::string key;
  for (const std::string& word : split_lowercase_words(text)) {
    if (!ignored_words.contains(word)) key += word;
  }
  for (const std::string_view mark : {".", "'", "’"}) erase_all(key, mark);
  return key;
}

KeySet make_keys(std::string_view comma_separated) {
  KeySet keys;
  for (const auto phrase : std::views::split(comma_separated, ',')) {
    keys.insert(make_key(std::string_view(phrase)));
  }
  return keys;
}

// Emoji and emoticons are answers.
bool is_only_punctuation(std::string_view text) {
  std::string rest(text);
  for (const std::string_view mark : {"–", "—", "…"}) erase_all(rest, mark);
  return rest.find_first_not_of(" \t\r\n.,-_?/\\*#~'\"") == std::string::npos;
}

}  // namespace

bool is_non_answer(std::string_view text, bool no_is_answer) {
  static const KeySet non_answers = make_keys(
      "n/a,nan,null,nil,none,nothing,blank,skip,unknown,unsure,idk,dunno,xx,xxx,asdf,"
      "not applicable,not available,does not apply,not sure,I'm not sure,no idea,no clue,"
      "don't know,do not know,no comment,no comments,no answer,no response,no opinion,no feedback,"
      "no suggestions,no remarks,nothing to add,nothing to say,nothing to report,"
      "nothing comes to mind,nothing I can think of,none that I can think of,"
      "can't think of anything,can't think of any,prefer not to say,prefer not to answer,"
      "keine,keine Angabe,keine Angaben,k.A.,nichts,kein Kommentar,keine Ahnung,weiß nicht,"
      "rien,aucun,aucune,néant,RAS,rien à signaler,sans objet,sans commentaire,ne sais pas,"
      "nada,ninguno,ninguna,no aplica,sin comentarios,no sé,ns/nc,"
      "nenhum,nenhuma,não sei,sem comentários,niente,nessuno,nessun commento,non so,"
      "geen,niets,nvt,geen idee,geen commentaar,нет комментариев,ничего,не знаю,"
      "无,没有,不知道,なし,特になし,없음");
  static const KeySet negations = make_keys("no,nope,nah,nein,non,não,nee,нет");
  if (text.size() > max_text_bytes) return false;
  if (is_only_punctuation(text)) return true;
  const std::string key = make_key(text);
  return non_answers.contains(key) || (!no_is_answer && negations.contains(key));
}

bool is_bare_yes(std::string_view text) {
  static const KeySet affirmations = make_keys("yes,yeah,yep,ja,oui,sí,si,sì,sim,да");
  return text.size() <= max_text_bytes && affirmations.contains(make_key(text));
}

}  // namespace forevec
