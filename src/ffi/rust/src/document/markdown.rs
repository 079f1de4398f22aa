//! Finds Markdown's headings and blocks. Markup is kept, so a passage is a range of source lines.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{Heading, LINE_DEPTH, ParsedDocument, find_line_starts};

fn is_block(tag: TagEnd) -> bool {
    !matches!(
        tag,
        TagEnd::Emphasis
            | TagEnd::Strong
            | TagEnd::Link
            | TagEnd::Image
            | TagEnd::TableHead
            | TagEnd::TableRow
            | TagEnd::TableCell
    )
}

fn find_line_start(document: &ParsedDocument, offset: usize) -> usize {
    let starts = &document.line_starts;
    starts[starts.partition_point(|start| start.offset <= offset) - 1].offset
}

pub fn parse(text: &str) -> ParsedDocument {
    // Without the metadata option, front matter would be parsed as a setext heading.
    let mut options = Options::ENABLE_TABLES;
    options.set(
        Options::ENABLE_YAML_STYLE_METADATA_BLOCKS,
        text.starts_with("---"),
    );
    let mut document = ParsedDocument::from_lines(text.to_owned());
    let mut depth = 0_usize;
    let mut heading = None;
    for (event, range) in Parser::new_ext(text, options).into_offset_iter() {
        match event {
            Event::Start(tag) if is_block(tag.to_end()) => {
                let begin = find_line_start(&document, range.start);
                document.add_boundary(begin, depth.min(usize::from(LINE_DEPTH - 1)) as u8);
                match tag {
                    Tag::Heading { level, .. } if depth == 0 => {
                        heading = Some(Heading {
                            begin,
                            end: range.end,
                            level: level as u8,
                            title: String::new(),
                        });
                    }
                    Tag::CodeBlock(_) | Tag::Table(_) => {
                        for offset in find_line_starts(text[range.clone()].trim_end()).skip(1) {
                            document.add_boundary(range.start + offset, LINE_DEPTH);
                        }
                    }
                    _ => {}
                }
                depth += 1;
            }
            Event::End(tag) if is_block(tag) => {
                depth -= 1;
                document.headings.extend(heading.take());
            }
            Event::Text(fragment) | Event::Code(fragment) => {
                if let Some(heading) = &mut heading {
                    heading.title.push_str(&fragment);
                }
            }
            Event::SoftBreak | Event::HardBreak => {
                if let Some(heading) = &mut heading {
                    heading.title.push(' ');
                }
            }
            _ => {}
        }
    }
    document
}
