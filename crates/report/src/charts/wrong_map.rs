//! Which ranks held wrong results, in which epochs.

use super::{LEFT, Px, RIGHT, WIDTH, frame, legend, rect, swatch, x_axis};
use hangdog_model::{WrongResults, words};
use maud::{Markup, html};
use std::collections::BTreeSet;

const MOST_ROWS: u64 = 32;
const MOST_COLUMNS: u64 = 80;
const FEWEST_COLUMNS: u64 = 24;

pub fn draw(ranks: u32, results: &[WrongResults]) -> Option<Markup> {
    let epochs = || results.iter().flat_map(|rank| rank.epochs.iter().copied());
    let (first, last) = (epochs().min()?, epochs().max()?);
    let from = first.saturating_sub(3).max(1).min(first);
    let length = (last - from).saturating_add(4).max(FEWEST_COLUMNS);
    let ranks = u64::from(ranks.max(1));
    let (epochs_each, ranks_each) = (length.div_ceil(MOST_COLUMNS), ranks.div_ceil(MOST_ROWS));
    let (columns, rows) = (length.div_ceil(epochs_each), ranks.div_ceil(ranks_each));
    let cells = results.iter().flat_map(|wrong| {
        wrong.epochs.iter().map(|epoch| (u64::from(wrong.rank) / ranks_each, (epoch - from) / epochs_each))
    });
    let wrong = BTreeSet::from_iter(cells);
    let left = if ranks_each > 1 { LEFT + 48.0 } else { LEFT };
    let (width, height) = ((RIGHT - left) / columns as f64, if rows > 12 { 14.0 } else { 22.0 });
    let middle = |column: u64| left + (column as f64 + 0.5) * width;
    let named = (0..columns).step_by(columns.div_ceil(12) as usize);
    let ticks = named.map(|column| (middle(column), from.saturating_add(column * epochs_each).to_string())).collect();
    let bottom = rows as f64 * height + 2.0;
    let content = html! {
        @for row in 0..rows {
            @let (y, own) = (row as f64 * height, row * ranks_each..((row + 1) * ranks_each).min(ranks));
            text x=(Px(left - 8.0)) y=(Px(y + height / 2.0 + 3.0)) text-anchor="end" {
                @if ranks_each > 1 { "ranks " (own.start) "-" (own.end - 1) } @else { "rank " (row) }
            }
            @for column in 0..columns {
                @let class = if wrong.contains(&(row, column)) { "faulty" } else { "empty" };
                (rect(class, (left + column as f64 * width, y), (width - 2.0, height - 2.0)))
            }
        }
        (x_axis(ticks, (left, bottom), "epoch"))
    };
    let who = words::ranks(results.iter().map(|wrong| wrong.rank));
    let description = format!("Wrong results on {who}, in epochs {first} to {last}");
    let key = [("faulty", "a wrong result"), ("empty", "none reported")];
    Some(html! {
        (frame((WIDTH, bottom + 42.0), &description, content))
        (legend(key.map(|(class, meaning)| (swatch(class), meaning.to_owned()))))
    })
}
