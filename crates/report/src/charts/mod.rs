//! Pictures for the page, as inline SVG and HTML. Each has a bounded size, whatever it is given.

pub mod columns;
pub mod lines;
mod scale;
pub mod stack_tree;
pub mod timeline;
pub mod waits;
pub mod wrong_map;

use crate::wording::plain;
use maud::{Markup, Render, html};
pub use scale::{Scale, Unit};

const WIDTH: f64 = 960.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 24.0;

/// A coordinate, to a tenth of a pixel.
#[derive(Clone, Copy)]
struct Px(f64);

impl Render for Px {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(&((self.0 * 10.0).round() / 10.0).to_string());
    }
}

fn label(text: &str, limit: usize) -> String {
    let text = plain(text);
    if text.chars().count() <= limit { text } else { text.chars().take(limit - 1).chain(['…']).collect() }
}

fn rect(class: &str, (x, y): (f64, f64), (width, height): (f64, f64)) -> Markup {
    html! { rect class=(class) x=(Px(x)) y=(Px(y)) width=(Px(width.max(0.0))) height=(Px(height.max(0.0))) {} }
}

/// `description` is what a screen reader says of it.
fn frame((width, height): (f64, f64), description: &str, content: Markup) -> Markup {
    html! {
        div.scrolls {
            svg.chart viewBox={ "0 0 " (Px(width)) " " (Px(height)) } role="img" aria-label=(label(description, 600)) {
                (content)
            }
        }
    }
}

/// Each entry is a small drawing, 22 by 14, and what it stands for.
fn legend(entries: impl IntoIterator<Item = (Markup, String)>) -> Markup {
    html! { ul.legend { @for (sample, meaning) in entries {
        li { svg width="22" height="14" aria-hidden="true" { (sample) } (label(&meaning, 80)) }
    } } }
}

fn swatch(class: &str) -> Markup {
    rect(class, (1.0, 1.0), (20.0, 12.0))
}

fn y_axis(scale: &Scale) -> Markup {
    html! { @for (y, text) in scale.ticks() {
        line.grid x1=(Px(LEFT)) x2=(Px(RIGHT)) y1=(Px(y)) y2=(Px(y)) {}
        text x=(Px(LEFT - 8.0)) y=(Px(y + 4.0)) text-anchor="end" { (text) }
    } }
}

/// Takes 40 pixels below `y`.
fn x_axis(ticks: Vec<(f64, String)>, (left, y): (f64, f64), title: &str) -> Markup {
    html! {
        line.axis x1=(Px(left)) x2=(Px(RIGHT)) y1=(Px(y)) y2=(Px(y)) {}
        @for (x, text) in ticks {
            line.axis x1=(Px(x)) x2=(Px(x)) y1=(Px(y)) y2=(Px(y + 4.0)) {}
            text x=(Px(x)) y=(Px(y + 18.0)) text-anchor="middle" { (label(&text, 14)) }
        }
        text x=(Px((left + RIGHT) / 2.0)) y=(Px(y + 36.0)) text-anchor="middle" { (title) }
    }
}

/// The fills and the arrowhead that the style sheet refers to.
pub fn patterns() -> Markup {
    let hatchings = [
        ("rising", "M-1 1l2-2M0 6l6-6M5 7l2-2", "--amber"),
        ("falling", "M-1 5l2 2M0 0l6 6M5-1l2 2", "--violet"),
        ("cross", "M0 0l6 6M0 6l6-6", "--bad"),
        ("dots", "M1.5 3h3M3 1.5v3", "--pink"),
    ];
    html! {
        svg.defs aria-hidden="true" { defs {
            @for (name, path, colour) in hatchings {
                pattern id=(name) width="6" height="6" patternUnits="userSpaceOnUse" {
                    path d=(path) style={ "stroke:var(" (colour) ");stroke-width:1.5" } {}
                }
            }
            marker #arrow viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                path d="M0 0l8 4l-8 4z" style="fill:var(--muted)" {}
            }
        } }
    }
}
