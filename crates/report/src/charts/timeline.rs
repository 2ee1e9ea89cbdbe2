//! What each rank did over a trial: a row for each, or for a band of neighbours where there are many.

use super::{Px, RIGHT, Scale, Unit, WIDTH, frame, label, legend, rect, x_axis};
use hangdog_model::chaos::ChaosStall;
use hangdog_model::{Finding, Lane, LaneState, Pid, Process, Scene, Timeline, Verdict, words};
use maud::{Markup, html};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const LEFT: f64 = 150.0;
const TOP: f64 = 24.0;
const CELLS: usize = 393;
const CELL: f64 = (RIGHT - LEFT) / CELLS as f64;
const MOST_BLAMED_ROWS: usize = 8;
const MOST_RANK_ROWS: usize = 16;
const MOST_OTHER_ROWS: usize = 8;
/// Of a long trial, only this many times its final stall is shown.
const STALLS_SHOWN: f64 = 12.0;

/// Where processes share a row, the last of these that any is in is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shade {
    Absent,
    Unsampled,
    Waiting,
    Working,
    Spinning,
    Stopped,
}

impl Shade {
    const ALL: [Shade; 6] =
        [Shade::Absent, Shade::Unsampled, Shade::Waiting, Shade::Working, Shade::Spinning, Shade::Stopped];

    fn class_and_meaning(self) -> Option<(&'static str, &'static str)> {
        match self {
            Shade::Absent => None,
            Shade::Unsampled => Some(("waiting", "alive, and not sampled")),
            Shade::Waiting => Some(("waiting", "waiting")),
            Shade::Working => Some(("working", "working")),
            Shade::Spinning => Some(("spinning", "spinning")),
            Shade::Stopped => Some(("stopped", "stopped")),
        }
    }

    fn draw(self, (x, middle): (f64, f64), width: f64) -> Markup {
        let height = match self {
            Shade::Unsampled => 1.0,
            Shade::Waiting => 4.0,
            _ => 12.0,
        };
        html! { @if let Some((class, _)) = self.class_and_meaning() {
            (rect(class, (x, middle - height / 2.0), (width, height)))
        } }
    }
}

struct Row {
    name: String,
    ranks: Vec<u32>,
    is_blamed: bool,
    shades: Vec<Shade>,
    beats: BTreeSet<usize>,
    /// The cells in which `--chaos` held it up.
    stalls: BTreeSet<usize>,
}

impl Row {
    fn new(name: String, ranks: Vec<u32>, is_blamed: bool) -> Row {
        let (beats, stalls) = Default::default();
        Row { name, ranks, is_blamed, shades: vec![Shade::Absent; CELLS], beats, stalls }
    }
}

/// The stretch of a trial that is drawn, in seconds.
struct Window {
    from: f64,
    to: f64,
    stalled_from: Option<f64>,
}

impl Window {
    fn cell(&self, seconds: f64) -> f64 {
        ((seconds - self.from) / (self.to - self.from) * CELLS as f64).clamp(0.0, CELLS as f64)
    }

    /// At least one, unless the stretch is before the window.
    fn cells(&self, from: f64, to: f64) -> std::ops::Range<usize> {
        let first = (self.cell(from).round() as usize).min(CELLS - 1);
        if to < self.from { 0..0 } else { first..(self.cell(to).round() as usize).max(first + 1) }
    }

    /// In a stall, a process that does not `spin` used its core only for housekeeping, or to answer our questions.
    fn paint(&self, lane: &Lane, spins: bool, row: &mut Row) {
        let stalled_from = self.stalled_from.map_or(CELLS, |from| self.cell(from).round() as usize);
        for span in &lane.spans {
            for cell in self.cells(span.from, span.to) {
                row.shades[cell] = row.shades[cell].max(match span.state {
                    LaneState::Working if cell >= stalled_from && spins => Shade::Spinning,
                    LaneState::Working if cell >= stalled_from => Shade::Waiting,
                    LaneState::Working => Shade::Working,
                    LaneState::Waiting => Shade::Waiting,
                    LaneState::Stopped => Shade::Stopped,
                    LaneState::Unsampled => Shade::Unsampled,
                });
            }
        }
        let beats = lane.beats.iter().filter(|beat| beat.at >= self.from);
        row.beats.extend(beats.map(|beat| self.cell(beat.at) as usize / 2 * 2));
    }
}

/// At each moment, the state that most of the rows are in.
fn band(rows: &[Row]) -> Row {
    let commonest = |cell: usize| {
        let count = |shade: &Shade| rows.iter().filter(|row| row.shades[cell] == *shade).count();
        Shade::ALL.into_iter().max_by_key(count).unwrap_or(Shade::Absent)
    };
    let ranks = Vec::from_iter(rows.iter().flat_map(|row| row.ranks.iter().copied()));
    Row {
        name: words::ranks(ranks.iter().copied()),
        ranks,
        is_blamed: rows.iter().all(|row| row.is_blamed),
        shades: (0..CELLS).map(commonest).collect(),
        beats: rows.iter().flat_map(|row| row.beats.iter().copied()).collect(),
        stalls: rows.iter().flat_map(|row| row.stalls.iter().copied()).collect(),
    }
}

fn banded(rows: Vec<Row>, most: usize) -> Vec<Row> {
    rows.chunks(rows.len().div_ceil(most).max(1)).map(band).collect()
}

fn is_spinning(process: &Process, scene: &Scene) -> bool {
    let wanted = process.threads.iter().map(|thread| thread.usage.cpu_seconds + thread.usage.queued_seconds);
    wanted.fold(0.0, f64::max) > 0.7 * scene.window_seconds
}

fn rows(
    timeline: &Timeline,
    stalls: &[ChaosStall],
    finding: Option<&Finding>,
    scene: Option<&Scene>,
    window: &Window,
) -> Vec<Row> {
    let culprits =
        || finding.iter().filter(|finding| finding.verdict.is_failure()).flat_map(|finding| &finding.culprits);
    let blamed_ranks = BTreeSet::from_iter(culprits().filter_map(|culprit| culprit.rank));
    let is_blamed =
        |lane: &Lane| culprits().any(|it| it.pid == lane.pid && lane.host.as_ref().is_none_or(|host| *host == it.host));
    let processes = scene.into_iter().flat_map(|scene| scene.processes.iter().map(|it| (scene.locate(it.pid), it)));
    let examined: HashMap<(&str, Pid), &Process> = processes.collect();
    let (mut ranks, mut others) = (BTreeMap::new(), Vec::new());
    let mut stalls_of: HashMap<_, Vec<&ChaosStall>> = HashMap::new();
    stalls.iter().for_each(|stall| stalls_of.entry(stall.pid).or_default().push(stall));
    for lane in &timeline.lanes {
        let host = lane.host.as_ref().or(scene.map(|scene| &scene.host));
        let process = host.and_then(|host| examined.get(&(host.as_str(), lane.pid)));
        // An examination also knows the ranks that were numbered after they had started.
        let row = match lane.rank.or(process.and_then(|process| process.rank)) {
            Some(rank) => {
                ranks.entry(rank).or_insert_with(|| Row::new(String::new(), vec![rank], blamed_ranks.contains(&rank)))
            }
            None if lane.pid == 0 => others.push_mut(Row::new("the job's beats".to_owned(), Vec::new(), false)),
            None => others.push_mut(Row::new(format!("{} {}", lane.name, lane.pid), Vec::new(), is_blamed(lane))),
        };
        window.paint(lane, process.zip(scene).is_none_or(|(process, scene)| is_spinning(process, scene)), row);
        for stall in lane.host.is_none().then(|| stalls_of.remove(&lane.pid)).flatten().unwrap_or_default() {
            row.stalls.extend(window.cells(stall.at_seconds, stall.at_seconds + stall.seconds));
        }
    }
    let presence = |row: &Row| row.shades.iter().filter(|&&shade| shade != Shade::Absent).count();
    others.retain(|row| presence(row) > 0 || !row.beats.is_empty());
    others.sort_by_key(|row| {
        std::cmp::Reverse((row.is_blamed, row.beats.len() + row.stalls.len() > 0, presence(row) * 10 / CELLS))
    });
    others.truncate(if ranks.is_empty() { 2 * MOST_OTHER_ROWS } else { MOST_OTHER_ROWS / 2 });
    let (blamed, rest) = ranks.into_values().partition(|row| row.is_blamed);
    let mut rows = Vec::from_iter(banded(blamed, MOST_BLAMED_ROWS).into_iter().chain(banded(rest, MOST_RANK_ROWS)));
    rows.sort_by_key(|row| row.ranks[0]);
    rows.into_iter().chain(others).collect()
}

fn draw_row(row: &Row, middle: f64) -> Markup {
    let mut x = LEFT;
    let runs = row.shades.chunk_by(|a, b| a == b).map(|run| {
        x += run.len() as f64 * CELL;
        run[0].draw((x - run.len() as f64 * CELL, middle), run.len() as f64 * CELL)
    });
    html! {
        text.name.blamed[row.is_blamed] x=(Px(LEFT - 10.0)) y=(Px(middle + 4.0)) text-anchor="end" {
            @if row.is_blamed { "▸ " } (label(&row.name, 21))
        }
        @for run in runs { (run) }
        @for run in Vec::from_iter(&row.stalls).chunk_by(|a, b| **a + 1 == **b) {
            (rect("stalled", (LEFT + *run[0] as f64 * CELL, middle - 11.0), (run.len() as f64 * CELL, 4.0)))
        }
        @if !row.beats.is_empty() {
            path.beat d={ @for &cell in &row.beats { "M" (Px(LEFT + cell as f64 * CELL)) " " (Px(middle + 7.0)) "h1.5v5h-1.5z" } } {}
        }
    }
}

pub fn draw(
    timeline: &Timeline,
    stalls: &[ChaosStall],
    finding: Option<&Finding>,
    scene: Option<&Scene>,
) -> Option<Markup> {
    let to =
        timeline.lanes.iter().filter_map(|lane| Some(lane.spans.last()?.to)).reduce(f64::max).filter(|&to| to > 0.0)?;
    let stalled =
        finding.filter(|finding| finding.verdict == Verdict::Hang).and_then(|finding| finding.stalled_seconds);
    let stalled = stalled.filter(|&seconds| seconds > 1e-3);
    let from = stalled.map_or(0.0, |seconds| (to - STALLS_SHOWN * seconds).max(0.0));
    let window = Window { from, to, stalled_from: stalled.map(|seconds| to - seconds) };
    let (rows, x) =
        (rows(timeline, stalls, finding, scene, &window), Scale::linear(Unit::Seconds, (from, to), (LEFT, RIGHT), 10));
    // One process that simply ran and failed has nothing to show.
    (rows.len() > 1
        || !stalls.is_empty()
        || finding.is_none_or(|it| matches!(it.verdict, Verdict::Hang | Verdict::Slow)))
    .then_some(())?;
    let (top, pitch) =
        (if stalled.is_some() { TOP } else { 4.0 }, if rows.len() > 10 && stalls.is_empty() { 21.0 } else { 27.0 });
    let bottom = top + rows.len() as f64 * pitch + 4.0;
    let content = html! {
        @if let Some(seconds) = stalled {
            (rect("stall", (x.at(to - seconds), 0.0), (RIGHT - x.at(to - seconds), bottom)))
            text.blamed x=(Px(RIGHT - 8.0)) y="16" text-anchor="end" { "no progress for " (words::duration(seconds)) }
        }
        @for (index, row) in rows.iter().enumerate() { (draw_row(row, top + (index as f64 + 0.5) * pitch)) }
        (x_axis(x.ticks(), (LEFT, bottom), "time since the trial began"))
    };
    let ending = |row: &Row| {
        format!("{}: {}", row.name, row.shades[CELLS - 1].class_and_meaning().map_or("ended", |shade| shade.1))
    };
    let description = format!("At the end, {}", rows.iter().map(ending).collect::<Vec<_>>().join("; "));
    let used = Shade::ALL.into_iter().filter(|shade| rows.iter().any(|row| row.shades.contains(shade)));
    let mut key =
        Vec::from_iter(used.filter_map(|shade| Some((shade.draw((1.0, 7.0), 20.0), shade.class_and_meaning()?.1))));
    key.extend(
        rows.iter()
            .any(|row| !row.beats.is_empty())
            .then(|| (html! { path.beat d="M5 4h1v6h-1zm5 0h1v6h-1zm5 0h1v6h-1z" {} }, "beats")),
    );
    let is_stalled = rows.iter().any(|row| !row.stalls.is_empty());
    key.extend(is_stalled.then(|| (rect("stalled", (4.0, 0.0), (14.0, 4.0)), "stalled by chaos (above the row)")));
    Some(html! {
        (frame((WIDTH, bottom + 42.0), &description, content))
        (legend(key.into_iter().map(|(sample, meaning)| (sample, meaning.to_owned()))))
    })
}
