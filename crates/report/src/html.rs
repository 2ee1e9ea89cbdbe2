//! A document as one page, which has no script and loads nothing.

use crate::charts;
use crate::document::{Badge, Block, Cell, Document, Section, Table, Tone};
use crate::wording::{plain, plain_lines};
use hangdog_model::words::{clipped, counted};
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// A longer table scrolls.
const ROWS_IN_VIEW: usize = 16;
const LONGEST_TEXT: usize = 2000;
const LONGEST_COMMAND: usize = 100_000;

fn prose(text: &str) -> String {
    clipped(&plain(text), LONGEST_TEXT)
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Unsure => "unsure",
    }
}

fn badge(badge: &Badge) -> Markup {
    html! { span class={ "badge " (tone_class(badge.tone)) } { (plain(&badge.word)) } }
}

fn cell(cell: &Cell) -> Markup {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0));
    match cell {
        Cell::Text(_) | Cell::Number(_) => html! { (cell.text()) },
        Cell::Code(_) => html! { code { (cell.text()) } },
        Cell::Badge(word) => badge(word),
        Cell::Meter { value, interval, .. } => html! {
            span.metered {
                span.meter aria-hidden="true" {
                    @if let Some((low, high)) = interval {
                        span.interval style={ "left:" (percent(*low)) ";width:" (percent(high - low)) } {}
                        span.point style={ "left:" (percent(*value)) } {}
                    } @else {
                        span.bar style={ "width:" (percent(*value)) } {}
                    }
                }
                (cell.text())
            }
        },
    }
}

fn table(table: &Table) -> Markup {
    let numeric = Vec::from_iter((0..table.columns.len()).map(|column| table.is_numeric(column)));
    let name = Some(prose(&table.title)).filter(|title| !title.is_empty());
    html! {
        @if let Some(name) = &name { h3 { (name) } }
        div.scrolls.tall[table.rows.len() > ROWS_IN_VIEW] tabindex="0" role="group" aria-label=(name.unwrap_or("Table".into())) {
            table {
                thead { tr { @for (name, &is_number) in table.columns.iter().zip(&numeric) {
                    th.number[is_number] scope="col" { (name) }
                } } }
                tbody { @for row in &table.rows { tr { @for (value, &is_number) in row.iter().zip(&numeric) {
                    td.number[is_number] { (cell(value)) }
                } } } }
            }
        }
        @if table.left_out > 0 { p.caption { "And " (counted(table.left_out as u64, "row")) " more." } }
    }
}

fn block(content: &Block) -> Markup {
    html! { @match content {
        Block::Text(text) => p { (prose(text)) },
        Block::Remark { label, text } => p.remark { b { (label) } " " (prose(text)) },
        Block::Facts(facts) => dl.facts { @for (name, value) in facts { dt { (prose(name)) } dd { (cell(value)) } } },
        Block::Table(rows) => (table(rows)),
        Block::Command { label, text } => div.command {
            @if !label.is_empty() { b { (label) } }
            pre tabindex="0" { code { (clipped(&plain_lines(text), LONGEST_COMMAND)) } }
        },
        Block::Output { title, lines } => {
            h3 { (title) }
            pre.output tabindex="0" { @for line in lines.iter().take(100) { (prose(line)) "\n" } }
        },
        Block::Picture { title, caption, picture, .. } => {
            h3 { (prose(title)) }
            @if !caption.is_empty() { p.caption { (prose(caption)) } }
            (picture)
        },
        Block::Folded { title, block: inner } => details.fold { summary { (prose(title)) } (block(inner)) },
    } }
}

fn section(number: usize, section: &Section) -> Markup {
    html! {
        section #{ "part" (number) } {
            h2 { (prose(&section.title)) @if let Some(word) = &section.badge { " " (badge(word)) } }
            @for content in &section.blocks { (block(content)) }
        }
    }
}

fn opening(document: &Document) -> Markup {
    let sentence = prose(&document.sentence);
    html! {
        section class={ "answer " (tone_class(document.badge.tone)) } {
            (badge(&document.badge))
            h1.long[sentence.len() > 150] { (sentence) }
            @for caution in &document.cautions { p.remark { b { "Note" } " " (prose(caution)) } }
            @if !document.figures.is_empty() {
                dl.figures { @for figure in &document.figures { div {
                    dt { (figure.label) }
                    dd { b { (clipped(&plain(&figure.value), 40)) } span { (clipped(&plain(&figure.detail), 120)) } }
                } } }
            }
            @for content in &document.lead { (block(content)) }
        }
    }
}

pub fn page(document: &Document) -> String {
    let subject = prose(&document.subject);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (plain(&document.badge.word)) " · " (subject) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (charts::patterns())
                header {
                    b { (subject) }
                    nav aria-label="Sections" { @for (number, section) in (1..).zip(&document.sections) {
                        a href={ "#part" (number) } { (clipped(&plain(&section.title), 28)) }
                    } }
                }
                main {
                    (opening(document))
                    @for (number, part) in (1..).zip(&document.sections) { (section(number, part)) }
                }
            }
        }
    };
    page.into_string() + "\n"
}
