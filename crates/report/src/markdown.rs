//! A document as GitHub's Markdown, short enough for an issue.

use crate::document::{Block, Cell, Document, Section, Table};
use crate::wording::{plain, plain_lines};
use hangdog_model::words::{clipped, counted};

/// GitHub takes 65,536 characters. The rest is left for the words of whoever pastes it.
const MOST_BYTES: usize = 60_000;
const MOST_ROWS: usize = 30;
const MOST_LINES: usize = 40;
const LONGEST_TEXT: usize = 1000;
const LONGEST_COMMAND: usize = 4000;

fn backticks_around(text: &str, at_least: usize) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest_run + 1))
}

fn code(text: &str) -> String {
    let (ticks, text) = (backticks_around(text, 1), text.trim());
    let space = if text.contains('`') { " " } else { "" };
    if text.is_empty() { String::new() } else { format!("{ticks}{space}{text}{space}{ticks}") }
}

/// An underscore inside a word is no emphasis, and a colon before a line's number begins no link or emoji.
fn is_harmless(word: &str) -> bool {
    let is_inside =
        |at: usize| word[..at].ends_with(char::is_alphanumeric) && word[at + 1..].starts_with(char::is_alphanumeric);
    word.char_indices().all(|(at, c)| match c {
        '_' => is_inside(at),
        ':' => is_inside(at) && word[at + 1..].trim_end_matches(')').bytes().all(|byte| byte.is_ascii_digit()),
        _ => c.is_alphanumeric() || ",.-'%()/=\"".contains(c),
    })
}

/// GitHub links these with no markup around them.
fn is_linked(word: &str) -> bool {
    let word = word.to_lowercase();
    word.contains("www.") || word.split("gh-").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Any word that could be markup, a link, a mention or an emoji becomes code, which GitHub leaves alone.
fn prose(text: &str) -> String {
    let text = clipped(&plain(text), LONGEST_TEXT);
    let word = |(at, word): (usize, &str)| {
        let core = word.trim_end_matches([',', '.', ';', ':']);
        let after_digits = word.trim_start_matches(|c: char| c.is_ascii_digit());
        let starts_a_list = at == 0 && (word.starts_with('-') || [".", ")"].contains(&after_digits));
        match is_harmless(core) && !starts_a_list && !is_linked(core) {
            true => word.to_owned(),
            false => code(core) + &word[core.len()..],
        }
    };
    text.split_whitespace().enumerate().map(word).collect::<Vec<_>>().join(" ")
}

fn fenced(language: &str, text: &str) -> String {
    let fence = backticks_around(text, 3);
    format!("{fence}{language}\n{}\n{fence}\n\n", text.trim_end())
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Code(_) => code(&cell.text()),
        Cell::Badge(_) => format!("**{}**", prose(&cell.text())),
        _ => prose(&cell.text()),
    }
}

fn row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
}

fn label(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("**{}**\n\n", prose(text)) }
}

fn table(table: &Table) -> String {
    let rules = (0..table.columns.len()).map(|column| if table.is_numeric(column) { "--:" } else { "---" });
    let mut text =
        label(&table.title) + &row(table.columns.iter().map(|&name| name.into())) + &row(rules.map(Into::into));
    text.extend(table.rows.iter().take(MOST_ROWS).map(|cells| row(cells.iter().map(cell))));
    if let more @ 1.. = table.left_out + table.rows.len().saturating_sub(MOST_ROWS) {
        text += &format!("\nAnd {} more.\n", counted(more as u64, "row"));
    }
    text + "\n"
}

fn block(content: &Block) -> String {
    match content {
        Block::Text(text) => prose(text) + "\n\n",
        Block::Remark { label, text } => format!("> **{label}:** {}\n\n", prose(text)),
        Block::Facts(facts) => {
            let fact = |(name, value): &(String, Cell)| format!("- {}: {}\n", prose(name), cell(value));
            facts.iter().take(MOST_ROWS).map(fact).collect::<String>() + "\n"
        }
        Block::Table(rows) => table(rows),
        Block::Command { label: name, text } => {
            label(name) + &fenced("sh", &clipped(&plain_lines(text), LONGEST_COMMAND))
        }
        Block::Output { title, lines } => {
            let last = &lines[lines.len().saturating_sub(MOST_LINES)..];
            let quoted: String = last.iter().map(|line| format!("| {}\n", clipped(&plain(line), 300))).collect();
            label(title) + &fenced("text", &quoted)
        }
        Block::Picture { as_text, .. } if as_text.is_empty() => String::new(),
        Block::Picture { as_text, caption, .. } if as_text == caption => prose(caption) + "\n\n",
        Block::Picture { as_text, .. } => fenced("text", &plain_lines(as_text)),
        // The title is always hangdog's own.
        Block::Folded { title, block: inner } => {
            format!("<details><summary>{title}</summary>\n\n{}</details>\n\n", block(inner))
        }
    }
}

/// The blocks that fit in `room` bytes.
fn fitting(blocks: &[Block], mut room: usize) -> String {
    let mut text = String::new();
    for rendered in blocks.iter().map(block) {
        match room.checked_sub(rendered.len()) {
            Some(left) => (room, text) = (left, text + &rendered),
            None if text.ends_with("here.*\n\n") => {}
            None => text += "*The record has more than fits here.*\n\n",
        }
    }
    text
}

fn section(section: &Section, room: usize) -> String {
    let body = fitting(&section.blocks, room);
    let badge = section.badge.as_ref().map(|badge| format!(": {}", prose(&badge.word))).unwrap_or_default();
    if body.is_empty() { body } else { format!("### {}{badge}\n\n{body}", prose(&section.title)) }
}

pub fn ticket(document: &Document) -> String {
    let mut text = format!("## {}: {}\n\n", prose(&document.subject), prose(&document.badge.word));
    text += &(prose(&document.sentence) + "\n\n");
    text.extend(document.cautions.iter().map(|caution| format!("> **Note:** {}\n\n", prose(caution))));
    for figure in &document.figures {
        let detail = Some(prose(&figure.detail)).filter(|detail| !detail.is_empty());
        let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
        text += &format!("- {}: **{}**{detail}\n", figure.label, prose(&figure.value));
    }
    text += "\n";
    text += &fitting(&document.lead, MOST_BYTES / 3);
    // Each later section keeps some room, since the last holds the versions.
    for (index, part) in document.sections.iter().enumerate() {
        let reserved = 1500 * (document.sections.len() - 1 - index);
        text += &section(part, MOST_BYTES.saturating_sub(text.len() + reserved));
    }
    text.trim_end().to_owned() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_be_markup_becomes_code() {
        assert_eq!(prose("rank 1 is in all_reduce #8, (a.py:9) @all"), "rank 1 is in all_reduce `#8`, (a.py:9) `@all`");
        assert_eq!(prose("__init__ :100: http://a"), "`__init__` `:100`: `http://a`");
        assert_eq!(prose("1. a`b <i>"), "`1`. `` a`b `` `<i>`");
        assert_eq!(prose("GH-12 high-end"), "`GH-12` high-end");
        assert_eq!(prose("- 2.5 s"), "`-` 2.5 s");
    }
}
