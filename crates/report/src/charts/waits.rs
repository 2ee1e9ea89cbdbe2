//! Who waits for whom. Waiters stand on the left, and what holds them up on the right.

use super::{Px, WIDTH, frame, label, legend};
use hangdog_model::{Finding, Verdict};
use maud::{Markup, html};

const MOST_NODES: usize = 12;
const NODE_HEIGHT: f64 = 70.0;
const ROW: f64 = NODE_HEIGHT + 30.0;
const GAP: f64 = 80.0;

struct Node {
    lines: [String; 3],
    blamed: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Edge {
    from: usize,
    to: usize,
    is_inferred: bool,
}

/// A rank that waits in a collective or on shared memory names nobody. It is taken to wait for the culprits.
fn graph(finding: &Finding) -> (Vec<Node>, Vec<Edge>) {
    let alive = finding.groups.iter().map(|group| Node {
        lines: [group.who.clone(), group.doing.clone(), group.frames.first().map(|at| at.site()).unwrap_or_default()],
        blamed: group.blamed,
    });
    let is_any_alive = finding.groups.iter().any(|group| group.blamed);
    let gone = finding.culprits.iter().filter(|_| !is_any_alive).take(3).map(|culprit| Node {
        lines: [crate::wording::who(culprit), culprit.reason.clone(), String::new()],
        blamed: true,
    });
    let nodes = Vec::from_iter(alive.chain(gone));
    let mut edges = Vec::new();
    for (from, group) in finding.groups.iter().enumerate() {
        let known = group.waits_for.iter().filter(|&&to| to < finding.groups.len());
        edges.extend(known.map(|&to| Edge { from, to, is_inferred: false }));
        if group.waits_for.is_empty() && !group.blamed && group.has_ranks {
            let culprits = (0..nodes.len()).filter(|&to| nodes[to].blamed).take(3);
            edges.extend(culprits.map(|to| Edge { from, to, is_inferred: true }));
        }
    }
    (nodes, edges)
}

/// Each node's column: further right than all that wait for it, but for the edge that closes a cycle.
fn columns(shown: &[usize], edges: &[Edge], count: usize) -> Vec<usize> {
    fn visit(node: usize, edges: &[Edge], seen: &mut [bool], order: &mut Vec<usize>) {
        if !std::mem::replace(&mut seen[node], true) {
            edges.iter().filter(|edge| edge.from == node).for_each(|edge| visit(edge.to, edges, seen, order));
            order.insert(0, node);
        }
    }
    let (mut seen, mut order, mut columns) = (vec![false; count], Vec::new(), vec![0; count]);
    let sources = shown.iter().filter(|&&node| edges.iter().all(|edge| edge.to != node));
    sources.chain(shown).for_each(|&node| visit(node, edges, &mut seen, &mut order));
    for (position, &node) in order.iter().enumerate() {
        for edge in edges.iter().filter(|edge| edge.from == node && order[position + 1..].contains(&edge.to)) {
            columns[edge.to] = columns[edge.to].max(columns[node] + 1);
        }
    }
    columns
}

/// Between two boxes of this width, each given by its top left corner.
fn arrow((x1, y1): (f64, f64), (x2, y2): (f64, f64), width: f64, has_twin: bool) -> String {
    let (half, shift) = (NODE_HEIGHT / 2.0, if has_twin { 12.0 } else { 0.0 });
    if (x1, y1) == (x2, y2) {
        format!("M{:.0} {:.0}c44 -12 44 40 2 28", x1 + width, y1 + half - 14.0)
    } else if (x2 - x1).abs() > width + GAP + 1.0 {
        // Under the boxes in between.
        let (from, to, low) = (x1 + width / 2.0, x2 + width / 2.0, y1.max(y2) + NODE_HEIGHT + 34.0);
        format!(
            "M{from:.0} {:.0}C{from:.0} {low:.0} {to:.0} {low:.0} {to:.0} {:.0}",
            y1 + NODE_HEIGHT,
            y2 + NODE_HEIGHT + 2.0
        )
    } else {
        let (from, to, shift) = if x2 > x1 { (x1 + width, x2 - 2.0, -shift) } else { (x1, x2 + width + 2.0, shift) };
        let (middle, y1, y2) = ((from + to) / 2.0, y1 + half + shift, y2 + half + shift);
        format!("M{from:.0} {y1:.0}C{middle:.0} {y1:.0} {middle:.0} {y2:.0} {to:.0} {y2:.0}")
    }
}

pub fn draw(finding: &Finding) -> Option<Markup> {
    let (nodes, mut edges) = Some(finding).filter(|finding| finding.verdict == Verdict::Hang).map(graph)?;
    let mut shown =
        Vec::from_iter((0..nodes.len()).filter(|&at| edges.iter().any(|edge| edge.from == at || edge.to == at)));
    shown.sort_by_key(|&at| !nodes[at].blamed);
    let left_out = shown.split_off(shown.len().min(MOST_NODES)).len();
    edges.retain(|edge| shown.contains(&edge.from) && shown.contains(&edge.to));
    let columns = columns(&shown, &edges, nodes.len());
    let in_column = |column: usize| Vec::from_iter(shown.iter().copied().filter(|&at| columns[at] == column));
    let across = shown.iter().map(|&at| columns[at]).max()? + 1;
    let down = (0..across).map(|column| in_column(column).len()).max()?;
    let node_width = ((WIDTH - 44.0 + GAP) / across as f64 - GAP).clamp(200.0, 340.0);
    let corner = |at: usize| {
        let peers = in_column(columns[at]);
        let row = peers.iter().position(|&peer| peer == at).unwrap_or(0) as f64 + (down - peers.len()) as f64 / 2.0;
        (2.0 + columns[at] as f64 * (node_width + GAP), 4.0 + row * ROW)
    };
    let letters = |pixels_each: f64| ((node_width - 24.0) / pixels_each) as usize;
    let content = html! {
        @for edge in &edges {
            @let has_twin = edges.iter().any(|other| (other.from, other.to) == (edge.to, edge.from));
            path.edge.inferred[edge.is_inferred] d=(arrow(corner(edge.from), corner(edge.to), node_width, has_twin)) {}
        }
        @for &at in &shown { g {
            @let ((x, y), Node { lines: [who, doing, place], blamed }) = (corner(at), &nodes[at]);
            title { (label(&nodes[at].lines.join(", "), 400)) }
            rect.node.blamed[*blamed] x=(Px(x)) y=(Px(y)) width=(Px(node_width)) height=(Px(NODE_HEIGHT)) rx="8" {}
            text.strong x=(Px(x + 12.0)) y=(Px(y + 21.0)) { (label(who, letters(6.9))) }
            text.name x=(Px(x + 12.0)) y=(Px(y + 40.0)) { (label(doing, letters(6.4))) }
            text.mono x=(Px(x + 12.0)) y=(Px(y + 58.0)) { (label(place, letters(7.3))) }
        } }
    };
    let told = |edge: &Edge| format!("{} waits for {}", nodes[edge.from].lines[0], nodes[edge.to].lines[0]);
    let description = edges.iter().map(told).collect::<Vec<_>>().join("; ");
    let has_long_edge = edges.iter().any(|edge| columns[edge.from].abs_diff(columns[edge.to]) > 1);
    let size = (
        WIDTH.max(across as f64 * (node_width + GAP) - 36.0),
        down as f64 * ROW - if has_long_edge { -4.0 } else { 22.0 },
    );
    let kinds = [(false, "waits for"), (true, "held up by, going by the verdict")].into_iter();
    let key = kinds
        .filter(|(kind, _)| edges.iter().any(|edge| edge.is_inferred == *kind))
        .map(|(is_inferred, meaning)| (html! { path.edge.inferred[is_inferred] d="M0 7h21" {} }, meaning.to_owned()));
    let culprit = (
        html! { rect.node.blamed x="2" y="2" width="18" height="10" rx="3" {} },
        crate::wording::role(finding).to_lowercase(),
    );
    Some(html! {
        (frame(size, &description, content))
        (legend(key.chain([culprit])))
        @if left_out > 0 { p.caption { (left_out) " more are left out." } }
    })
}
