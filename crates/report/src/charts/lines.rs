//! Series of points, told apart by their markers as well as by colour.

use super::{LEFT, Px, RIGHT, Scale, Unit, WIDTH, frame, label, legend, x_axis, y_axis};
use maud::{Markup, html};

const TOP: f64 = 12.0;
/// A series with more points is a bare line.
const MOST_MARKERS: usize = 300;
/// A circle, a diamond, a square, two triangles, a plus and a bow tie, each from its centre.
const MARKERS: [&str; 7] = [
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m0-5l5 5l-5 5l-5-5z",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l5 9h-10z",
    "m0 5l5-9h-10z",
    "m-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
    "m-4.5-4.5l9 9v-9l-9 9z",
];

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub tip: String,
}

pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
    pub is_joined: bool,
}

pub struct Lines<'a> {
    pub series: Vec<Series>,
    pub units: (Unit, Unit),
    pub is_logarithmic: bool,
    pub x_title: &'a str,
    pub description: String,
}

fn marker(series: usize, (x, y): (f64, f64), tip: &str) -> Markup {
    html! { path d={ "M" (Px(x)) " " (Px(y)) (MARKERS[series % MARKERS.len()]) } {
        @if !tip.is_empty() { title { (label(tip, 200)) } }
    } }
}

impl Lines<'_> {
    fn extent(&self, of: fn(&Point) -> f64) -> (f64, f64) {
        let values = self.series.iter().flat_map(|series| &series.points).map(of);
        values.fold((f64::MAX, 0.0), |(low, high), value| (low.min(value), high.max(value)))
    }

    pub fn draw(&self) -> Markup {
        let (xs, ys) = (self.extent(|point| point.x), self.extent(|point| point.y));
        let (across, bottom) = ((LEFT + 12.0, RIGHT - 12.0), TOP + if self.is_logarithmic { 260.0 } else { 180.0 });
        let (x, y) = match self.is_logarithmic {
            true => (Scale::logarithmic(self.units.0, xs, across), Scale::logarithmic(self.units.1, ys, (bottom, TOP))),
            false => (Scale::linear(self.units.0, xs, across, 10), Scale::from_zero(self.units.1, ys.1, (bottom, TOP))),
        };
        let class = |index: usize| format!("series s{}", index % MARKERS.len());
        let content = html! {
            (y_axis(&y))
            (x_axis(x.ticks(), (LEFT, bottom), self.x_title))
            @for (index, series) in self.series.iter().enumerate() { g class=(class(index)) {
                @if series.is_joined {
                    polyline.line points={ @for at in &series.points { (Px(x.at(at.x))) "," (Px(y.at(at.y))) " " } } {}
                }
                @if !series.is_joined || series.points.len() <= MOST_MARKERS {
                    @for at in &series.points { (marker(index, (x.at(at.x), y.at(at.y)), &at.tip)) }
                }
            } }
        };
        let named = self.series.iter().enumerate().filter(|(_, series)| !series.points.is_empty());
        let key = named.map(|(index, series)| {
            let sample = html! { g class=(class(index)) {
                @if series.is_joined { path.line d="M0 7h22" {} }
                (marker(index, (11.0, 7.0), ""))
            } };
            (sample, series.name.clone())
        });
        html! { (frame((WIDTH, bottom + 42.0), &self.description, content)) (legend(key)) }
    }
}
