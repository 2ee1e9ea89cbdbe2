//! Columns side by side, each stacked from parts.

use super::{LEFT, Px, RIGHT, Scale, Unit, WIDTH, frame, label, legend, rect, swatch, x_axis, y_axis};
use maud::{Markup, html};

const TOP: f64 = 22.0;
const WIDEST: f64 = 44.0;

/// From the bottom up: a class of the style sheet, and a value.
pub type Parts = Vec<(&'static str, f64)>;

#[derive(Default)]
pub struct Column {
    /// Under it, if there is room.
    pub name: String,
    pub parts: Parts,
    /// Above it.
    pub mark: String,
    pub tip: String,
}

pub struct Columns<'a> {
    pub columns: Vec<Column>,
    pub unit: Unit,
    pub height: f64,
    pub x_title: &'a str,
    pub description: String,
    /// Classes, and what they stand for.
    pub key: Vec<(&'static str, String)>,
}

impl Columns<'_> {
    pub fn draw(&self) -> Markup {
        let total = |column: &Column| column.parts.iter().map(|part| part.1).sum::<f64>();
        let bottom = TOP + self.height;
        let y = Scale::from_zero(self.unit, self.columns.iter().map(total).fold(0.0, f64::max), (bottom, TOP));
        let pitch = (RIGHT - LEFT) / self.columns.len().max(1) as f64;
        let (width, middle) = ((pitch * 0.78).min(WIDEST), |index: usize| LEFT + (index as f64 + 0.5) * pitch);
        let longest = self.columns.iter().map(|column| column.name.len().min(14)).max().unwrap_or(0);
        let stride = ((longest as f64 * 7.5 + 20.0) / pitch).ceil() as usize;
        let stride = if stride > 2 { stride.next_multiple_of(5) } else { stride };
        let names = self.columns.iter().enumerate().step_by(stride.max(1));
        let ticks = names.map(|(index, column)| (middle(index), column.name.clone())).collect();
        let column = |index: usize, column: &Column| {
            let mut top = bottom;
            let parts = column.parts.iter().filter(|part| part.1 > 0.0).map(|&(class, value)| {
                let height = (bottom - y.at(value)).max(2.0);
                top -= height;
                rect(class, (middle(index) - width / 2.0, top), (width, height))
            });
            let parts = Vec::from_iter(parts);
            let anchor = match middle(index) {
                x if column.mark.len() > 3 && x > RIGHT - 50.0 => "end",
                _ => "middle",
            };
            html! { g {
                title { (label(&column.tip, 200)) }
                @for part in parts { (part) }
                @if !column.mark.is_empty() {
                    text.name x=(Px(middle(index))) y=(Px(top - 6.0)) text-anchor=(anchor) { (label(&column.mark, 40)) }
                }
            } }
        };
        let content = html! {
            (y_axis(&y))
            @for (index, each) in self.columns.iter().enumerate() { (column(index, each)) }
            (x_axis(ticks, (LEFT, bottom), self.x_title))
        };
        html! {
            (frame((WIDTH, bottom + 42.0), &self.description, content))
            @if !self.key.is_empty() { (legend(self.key.iter().map(|(class, meaning)| (swatch(class), meaning.clone())))) }
        }
    }
}
