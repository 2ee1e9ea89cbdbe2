//! Where and why the ranks parted, as lines of text and as blocks of a page.

use crate::document::{Block, Cell};
use crate::wording::{plain, table};
use hangdog_model::{CallLane, Difference, Finding, Frame, LaneCall, Parting, words};
use maud::html;

const LONGEST_SOURCE: usize = 80;

fn call_in_words(call: &LaneCall) -> String {
    if call.site.is_empty() { call.what.clone() } else { format!("{} in {}", call.what, call.site) }
}

fn quoted(frame: &Frame) -> String {
    format!("{}   {}", words::clipped(frame.source.as_deref().unwrap_or_default(), LONGEST_SOURCE), frame.place())
}

/// `validation_loss is 0.19 on rank 5, and 0.31 to 0.33 on ranks 0-4`
fn difference_in_words(difference: &Difference, is_past: bool) -> String {
    let sides = Vec::from_iter(difference.sides.iter().map(|side| format!("{} on {}", side.value, side.who)));
    format!("{} is {}{}", difference.name, if is_past { "by now " } else { "" }, sides.join(", and "))
}

/// The sentences on the place of the parting and its branches.
fn place(parting: &Parting) -> Vec<String> {
    let mut lines = Vec::from_iter(parting.after.iter().map(|call| format!("the ways parted after {call}")));
    for (index, branch) in parting.branches.iter().enumerate() {
        let lead = match index {
            _ if parting.is_at_branch => "at",
            0 => "perhaps at",
            _ => "or at",
        };
        let start = if lines.is_empty() { "the ways parted " } else { "" };
        lines.push(format!("{start}{lead}  {}", quoted(branch)));
    }
    lines
}

/// Whether the stacks that follow already show where a lane's call was made.
fn is_shown(lane: &CallLane, finding: &Finding) -> bool {
    let places = |frames: &[Frame]| Vec::from_iter(frames.iter().filter(|frame| frame.user).map(Frame::place));
    let is_now = lane.later.is_empty()
        || finding.parting.iter().flat_map(|it| &it.lanes).any(|it| it.call.what != lane.call.what);
    is_now
        && finding
            .groups
            .iter()
            .any(|group| group.blamed >= lane.blamed && places(&group.frames) == places(&lane.frames))
}

fn labelled(label: &str, lines: Vec<String>) -> String {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(&lines).map(|(label, line)| format!("  {label:<6}{}\n", plain(line))).collect()
}

/// The lines for a terminal, which come before the stacks.
pub fn text(finding: &Finding) -> String {
    let last = |lane: &CallLane| format!("{}: {}", lane.who, call_in_words(&lane.call));
    let Some(parting) = &finding.parting else {
        return labelled("why", finding.reasons.clone())
            + &labelled("last", finding.last_calls.iter().map(last).collect());
    };
    let mut lines = place(parting);
    lines.extend(parting.values.iter().map(|difference| difference_in_words(difference, parting.is_past)));
    for lane in parting.lanes.iter().filter(|lane| !is_shown(lane, finding)) {
        let callers = lane.frames.iter().filter(|frame| frame.user).skip(1).take(2);
        lines.push(last(lane) + &String::from_iter(callers.map(|frame| format!(", from {}", frame.site()))));
    }
    labelled("why", [lines, finding.reasons.clone()].concat())
}

/// One row for each class of ranks, with the calls that are marked in one column.
fn lanes(title: &str, caption: &str, lanes: &[CallLane]) -> Option<Block> {
    let before = lanes.iter().map(|lane| lane.before.len()).max()?;
    let calls = |lane: &'_ CallLane| {
        let padding = std::iter::repeat_n(None, before - lane.before.len());
        Vec::from_iter(padding.chain(lane.before.iter().chain([&lane.call]).chain(&lane.later).cloned().map(Some)))
    };
    let picture = html! {
        div.lanes { table {
            @for lane in lanes {
                tr {
                    th scope="row" { (plain(&lane.who)) }
                    @for (column, call) in calls(lane).into_iter().enumerate() {
                        td.marked[column == before].blamed[column == before && lane.blamed] {
                            @if let Some(call) = call { code { (plain(&call.what)) } small { (plain(&call.site)) } }
                        }
                    }
                }
            }
        } }
    };
    let mut rows = Vec::new();
    for lane in lanes {
        rows.push(vec![plain(&lane.who)]);
        for (column, call) in calls(lane).into_iter().enumerate() {
            let mark = if column == before { ">" } else { " " };
            rows.extend(call.map(|call| vec![format!("  {mark} {}", plain(&call.what)), plain(&call.site)]));
        }
    }
    Some(Block::Picture { title: title.to_owned(), caption: caption.to_owned(), picture, as_text: table("", &rows) })
}

pub fn blocks(finding: &Finding) -> Vec<Block> {
    let Some(parting) = &finding.parting else {
        return lanes("The last calls", "Each rank's latest is marked.", &finding.last_calls).into_iter().collect();
    };
    let branch = |frame: &Frame| {
        vec![
            Cell::code(frame.source.as_deref().unwrap_or_default()),
            Cell::code(&frame.function),
            Cell::code(frame.place()),
        ]
    };
    let value = |difference: &Difference| {
        let side =
            |index: usize| difference.sides.get(index).map(|it| Cell::Text(format!("{} on {}", it.value, it.who)));
        vec![
            Cell::code(&difference.name),
            Cell::code(&difference.function),
            Cell::or_empty(side(0)),
            Cell::or_empty(side(1)),
        ]
    };
    let branches = if parting.is_at_branch { "The branch" } else { "Branches that may have parted them" };
    let values = if parting.is_past { "Values that differ by now" } else { "Values that differ" };
    let blocks = [
        lanes("Where they parted", "The calls at which they parted are marked.", &parting.lanes),
        Block::table(branches, &["Code", "Function", "Where"], parting.branches.iter().map(branch)),
        Block::table(values, &["Name", "Function", "On one side", "On the other"], parting.values.iter().map(value)),
    ];
    blocks.into_iter().flatten().collect()
}
