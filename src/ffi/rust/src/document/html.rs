//! The visible text of HTML. It uses only the tokenizer, whose time is linear at any nesting depth.

use std::cell::RefCell;
use std::collections::HashMap;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult};
use html5ever::tokenizer::{Tokenizer, TokenizerOpts};

use super::{Heading, LINE_DEPTH, LineStart, ParsedDocument, remove_data_uris};

/// What goes before the next text. Of several, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Separator {
    #[default]
    None,
    Space,
    Cell,
    LineBreak,
    /// Of a table or of preformatted text.
    Row,
    Block,
    ListItem,
}

/// An element with the `hidden` attribute. Its end tag may be omitted.
struct HiddenElement {
    name: String,
    /// The number of open descendants of each name.
    open_counts: HashMap<String, usize>,
}

impl HiddenElement {
    /// Find-in-page reveals `hidden="until-found"`, and a script reveals a hidden `body`.
    fn from_start_tag(tag: &Tag) -> Option<Self> {
        let is_hidden = tag.attrs.iter().any(|item| {
            &*item.name.local == "hidden" && !item.value.eq_ignore_ascii_case("until-found")
        });
        (is_hidden && !is_listed(&tag.name, "html head body")).then(|| Self {
            name: tag.name.to_string(),
            open_counts: HashMap::new(),
        })
    }

    fn is_closed_by_start_tag(&self, name: &str) -> bool {
        let closing_names = match self.name.as_str() {
            "p" => return is_block(name) || is_listed(name, "table h1 h2 h3 h4 h5 h6"),
            "li" => "li",
            "dt" | "dd" => "dt dd",
            "option" => "option optgroup",
            "td" | "th" => "td th tr tbody tfoot",
            "tr" => "tr tbody tfoot",
            "thead" | "tbody" | "caption" | "colgroup" => "thead tbody tfoot",
            _ => return false,
        };
        let is_open = |container: &str| self.open_counts.get(container).is_some_and(|&n| n > 0);
        is_listed(name, closing_names) && !["ul", "ol", "dl", "table"].into_iter().any(is_open)
    }

    /// Returns whether `tag` belongs to a descendant. Any other end tag closes this element.
    fn track_tag(&mut self, tag: &Tag, is_start: bool) -> bool {
        if is_start && self.is_closed_by_start_tag(&tag.name) {
            return false;
        }
        let open_count = self.open_counts.entry(tag.name.to_string()).or_default();
        match (is_start, *open_count) {
            (true, _) => *open_count += usize::from(!tag.self_closing),
            (false, 0) => return false,
            (false, _) => *open_count -= 1,
        }
        true
    }
}

#[derive(Default)]
struct Extractor {
    document: ParsedDocument,
    separator: Separator,
    /// The name of the element whose content is being skipped, and its nesting depth.
    skipped: Option<(String, usize)>,
    hidden: Option<HiddenElement>,
    heading: Option<Heading>,
    /// The end of the text of `title`, which an `h1` right after it replaces.
    title_end: Option<usize>,
    is_preformatted: bool,
    is_in_cell: bool,
}

impl Extractor {
    fn request_separator(&mut self, separator: Separator) {
        self.separator = self.separator.max(separator);
    }

    fn append_word(&mut self, word: &str, line: usize) {
        // Not at the tag: an `h1` that has only a logo must keep the title.
        if self.title_end.take().is_some()
            && let Some(heading) = self.heading.as_mut().filter(|heading| heading.level == 1)
        {
            heading.begin = 0;
            self.document = ParsedDocument::default();
        }
        let (separator, depth) = match std::mem::take(&mut self.separator) {
            _ if self.document.text.is_empty() => ("", None),
            Separator::None => ("", None),
            Separator::Space => (" ", None),
            Separator::Cell => (" | ", None),
            Separator::LineBreak => ("\n", None),
            Separator::Row => ("\n", Some(LINE_DEPTH)),
            Separator::ListItem => ("\n", Some(1)),
            Separator::Block => ("\n\n", Some(0)),
        };
        let document = &mut self.document;
        document.text.push_str(separator);
        let offset = document.text.len();
        if let Some(depth) = depth {
            document.add_boundary(offset, depth);
        }
        let last_start = document.line_starts.last();
        if last_start.is_none_or(|start| start.line != line) {
            document.line_starts.push(LineStart { offset, line });
        }
        document.text.push_str(word);
    }

    fn append_text(&mut self, text: &str, last_line: usize) {
        let first_line = last_line.saturating_sub(text.matches('\n').count()).max(1);
        for (index, line_text) in remove_data_uris(text).split('\n').enumerate() {
            if self.is_preformatted {
                if index > 0 {
                    self.request_separator(Separator::Row);
                }
                if !line_text.is_empty() {
                    self.append_word(line_text, first_line + index);
                }
                continue;
            }
            for (word_index, word) in line_text.split(char::is_whitespace).enumerate() {
                if index > 0 || word_index > 0 {
                    self.request_separator(Separator::Space);
                }
                if !word.is_empty() {
                    self.append_word(word, first_line + index);
                }
            }
        }
    }

    fn start_heading(&mut self, level: u8) {
        self.finish_heading();
        let begin = self.document.text.len();
        self.heading = Some(Heading {
            begin,
            end: begin,
            level,
            title: String::new(),
        });
        self.request_separator(Separator::Block);
    }

    fn finish_heading(&mut self) {
        let Some(mut heading) = self.heading.take() else {
            return;
        };
        let text = &self.document.text;
        // Site generators end a heading with a permalink.
        let title = text[heading.begin..].trim_end_matches(['¶', '\u{200B}']);
        heading.title = title.trim().replace('\n', " ");
        heading.end = text.len();
        self.request_separator(Separator::Block);
        self.document.headings.push(heading);
    }

    /// Returns whether `tag` is in an element that has no searchable text.
    fn skip_tag(&mut self, tag: &Tag, is_start: bool) -> bool {
        let name = &*tag.name;
        self.hidden.take_if(|item| !item.track_tag(tag, is_start));
        if self.hidden.is_some() {
            return true;
        }
        if is_start
            && self.skipped.is_none()
            && let Some(element) = HiddenElement::from_start_tag(tag)
        {
            self.hidden = (!tag.self_closing && !is_void(name)).then_some(element);
            return true;
        }
        match &mut self.skipped {
            // A `nav` that is never closed must not hide the page.
            Some((skipped, _)) if skipped == "nav" && name == "main" => self.skipped = None,
            Some((skipped, depth)) if skipped == name && !tag.self_closing => {
                *depth = if is_start { *depth + 1 } else { *depth - 1 };
                self.skipped.take_if(|(_, depth)| *depth == 0);
            }
            Some(_) => {}
            None if is_start && !tag.self_closing && is_skipped(name) => {
                self.skipped = Some((name.to_owned(), 1));
            }
            None => return false,
        }
        true
    }

    fn process_tag(&mut self, tag: &Tag, line: usize) {
        let is_start = tag.kind == TagKind::StartTag;
        if self.skip_tag(tag, is_start) {
            return;
        }
        match &*tag.name {
            name @ ("h1" | "h2" | "h3" | "h4" | "h5" | "h6") if is_start => {
                self.start_heading(name.as_bytes()[1] - b'0');
            }
            "title" if is_start => self.start_heading(1),
            "title" => {
                if self.heading.as_ref().is_some_and(|title| title.begin == 0) {
                    self.title_end = Some(self.document.text.len());
                }
                self.finish_heading();
            }
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.finish_heading(),
            "br" if self.is_preformatted => self.request_separator(Separator::Row),
            "br" if self.is_in_cell => self.request_separator(Separator::Space),
            "br" => self.request_separator(Separator::LineBreak),
            "img" => {
                let alt = tag.attrs.iter().find(|item| &*item.name.local == "alt");
                if let Some(alt) = alt.filter(|_| self.heading.is_none()) {
                    self.append_text(&format!(" {} ", alt.value.replace('\n', " ")), line);
                }
            }
            "td" | "th" => {
                self.is_in_cell = is_start;
                self.request_separator(Separator::Cell);
            }
            "tr" => self.request_separator(Separator::Row),
            "table" => {
                self.is_in_cell = false;
                self.separator = Separator::Block;
            }
            name if is_block(name) => {
                if name == "pre" {
                    self.is_preformatted = is_start;
                }
                // A heading that is never closed ends at the next paragraph.
                if is_start && matches!(name, "p" | "pre" | "ul" | "ol") {
                    self.finish_heading();
                }
                self.separator = match name {
                    _ if self.is_in_cell => self.separator.max(Separator::Space),
                    "ul" | "ol" | "dl" => Separator::Block,
                    "li" | "dt" if self.separator < Separator::Block => Separator::ListItem,
                    _ => self.separator.max(Separator::Block),
                };
            }
            _ => {}
        }
    }
}

/// `names` are separated by spaces.
fn is_listed(name: &str, names: &str) -> bool {
    names.split(' ').any(|item| item == name)
}

fn is_skipped(name: &str) -> bool {
    let names = "script style template noscript iframe noembed noframes svg nav";
    is_listed(name, names)
}

fn is_void(name: &str) -> bool {
    let names = "area base br col embed hr img input link meta param source track wbr";
    is_listed(name, names)
}

fn is_block(name: &str) -> bool {
    let names = "p div li ul ol dl dt dd pre blockquote section article aside header footer hr \
                 figure figcaption caption details summary form fieldset legend address option \
                 button center main";
    is_listed(name, names)
}

struct Sink(RefCell<Extractor>);

impl TokenSink for Sink {
    type Handle = ();

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<()> {
        let mut extractor = self.0.borrow_mut();
        match token {
            Token::CharacterTokens(text)
                if extractor.skipped.is_none() && extractor.hidden.is_none() =>
            {
                extractor.append_text(&text, line as usize);
            }
            Token::TagToken(tag) => {
                extractor.process_tag(&tag, line as usize);
                if tag.kind == TagKind::StartTag && !tag.self_closing {
                    // Without a tree builder, the sink must set the raw-text state for these.
                    return match &*tag.name {
                        "script" => TokenSinkResult::RawData(RawKind::ScriptData),
                        "title" | "textarea" => TokenSinkResult::RawData(RawKind::Rcdata),
                        "style" | "iframe" | "noscript" | "noembed" | "noframes" => {
                            TokenSinkResult::RawData(RawKind::Rawtext)
                        }
                        _ => TokenSinkResult::Continue,
                    };
                }
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

pub fn parse(source: &str) -> ParsedDocument {
    let input = BufferQueue::default();
    input.push_back(source.into());
    let tokenizer = Tokenizer::new(Sink(RefCell::default()), TokenizerOpts::default());
    // The sink never pauses the tokenizer.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    let mut extractor = tokenizer.sink.0.take();
    extractor.finish_heading();
    extractor.document
}
