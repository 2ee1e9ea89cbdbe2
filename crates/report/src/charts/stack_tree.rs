//! The stacks of all ranks merged into one tree, outermost call first, with library frames folded.

use super::label;
use hangdog_model::{Finding, Frame, Pid, Scene, telling_frame, user_frame, words};
use maud::{Markup, html};
use std::collections::{BTreeSet, HashMap, HashSet};

/// Of a deeper stack, the innermost are kept.
const MOST_STEPS: usize = 40;
const MOST_BRANCHES: usize = 8;
/// Of the stacks that have nothing in common, those after these are folded, unless they are blamed.
const OPEN_ROOTS: usize = 3;
const LONGEST_RANK_LIST: usize = 70;
const MOST_ROWS: usize = 900;
const MOST_FOLDED_FRAMES: usize = 60;

struct Member<'a> {
    rank: Option<u32>,
    /// Empty for the main thread of a rank.
    name: String,
    is_blamed: bool,
    stack: &'a [Frame],
    /// Outermost first: each of the user's frames alone or with its own repeats, and each run of library frames together.
    steps: Vec<&'a [Frame]>,
}

impl<'a> Member<'a> {
    fn new(rank: Option<u32>, name: String, is_blamed: bool, stack: &'a [Frame]) -> Member<'a> {
        let mut steps = Vec::from_iter(
            stack.chunk_by(|inner, outer| !inner.user && !outer.user || inner == outer).take(MOST_STEPS),
        );
        steps.reverse();
        Member { rank, name, is_blamed, stack, steps }
    }

    /// What must match for two threads to share a step. Deep in a library they differ by chance.
    fn key(&self, depth: usize) -> Option<(&'a str, Option<&'a str>, Option<u32>)> {
        let step = *self.steps.get(depth)?;
        Some(match step {
            [own, ..] if own.user => (&own.function, own.file.as_deref(), own.line),
            _ if self.steps.len() == 1 => (&telling_frame(step)?.function, None, None),
            [.., call] if depth + 1 == self.steps.len() => (&call.function, None, None),
            [.., call] => (&call.function, None, Some(step.len() as u32)),
            [] => return None,
        })
    }
}

fn members<'a>(finding: &'a Finding, scene: Option<&'a Scene>) -> Vec<Member<'a>> {
    let Some(scene) = scene.filter(|scene| scene.threads().any(|(_, thread)| !thread.stack.is_empty())) else {
        let culprits = finding.culprits.iter().filter(|culprit| !culprit.stack.is_empty());
        let name = |culprit: &hangdog_model::Culprit| {
            if culprit.rank.is_some() { String::new() } else { crate::wording::who(culprit) }
        };
        return culprits.map(|culprit| Member::new(culprit.rank, name(culprit), true, &culprit.stack)).collect();
    };
    let blamed: HashSet<(&str, Pid)> = finding.culprits.iter().filter_map(|it| Some((&*it.host, it.tid?))).collect();
    let rank_of: HashMap<Pid, Option<u32>> =
        scene.processes.iter().map(|process| (process.pid, process.rank)).collect();
    let has_own_code = scene.threads().any(|(_, thread)| user_frame(&thread.stack).is_some());
    let threads = scene.threads().filter(|(_, thread)| !thread.stack.is_empty());
    let member = threads.filter_map(|(process, thread)| {
        let ((host, tid), is_main) = (scene.locate(thread.tid), thread.tid == process.pid);
        let is_blamed = blamed.contains(&(host, tid));
        let on_host = if scene.spans_hosts() { format!(" on {host}") } else { String::new() };
        let leads_rank = process.rank.is_some() && rank_of.get(&process.parent) != Some(&process.rank);
        let name = match (process.rank, is_main) {
            (Some(_), true) if leads_rank => String::new(),
            (Some(_), true) => format!("child {}", process.name),
            (Some(_), false) => format!("thread \"{}\"", thread.name),
            (None, true) => format!("{} (pid {tid}){on_host}", process.name),
            (None, false) => format!("thread {tid} of {}{on_host}", process.name),
        };
        let matters = is_blamed || is_main && (leads_rank || !has_own_code) || user_frame(&thread.stack).is_some();
        matters.then(|| Member::new(process.rank, name, is_blamed, &thread.stack))
    });
    member.collect()
}

/// In the order in which each key first comes.
fn split<'m, 'a, K: Eq + std::hash::Hash>(
    members: &[&'m Member<'a>],
    key: impl Fn(&'m Member<'a>) -> K,
) -> Vec<Vec<&'m Member<'a>>> {
    let (mut groups, mut positions) = (Vec::<Vec<&Member>>::new(), HashMap::new());
    for &member in members {
        let position = *positions.entry(key(member)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(member);
    }
    groups
}

/// `ranks 0-4,6` or, for a long list, `146 ranks: 5,12,19,…`
fn ranks(members: &[&Member]) -> String {
    let ranks = BTreeSet::from_iter(members.iter().filter_map(|member| member.rank));
    let list = words::ranks(ranks.iter().copied());
    match list.get(6..LONGEST_RANK_LIST).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{} ranks: {start},…", ranks.len()),
        None => list,
    }
}

/// `ranks 0-4,6`, `thread "loader" of rank 2`
fn who(members: &[&Member]) -> String {
    let kinds = split(members, |member| (&member.name, member.rank.is_some()));
    let name = |kind: &Vec<&Member>| match (ranks(kind), kind[0]) {
        (_, Member { rank: None, name, .. }) => name.clone(),
        (ranks, Member { name, .. }) if name.is_empty() => ranks,
        (ranks, Member { name, .. }) => format!("{name} of {ranks}"),
    };
    let more = Some(kinds.len().saturating_sub(3)).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    label(&kinds.iter().take(3).map(name).chain(more).collect::<Vec<_>>().join(", "), 300)
}

struct Tree<'a> {
    finding: &'a Finding,
    rows_left: usize,
}

impl Tree<'_> {
    /// The judge's words for these threads, where its groups leave no doubt.
    fn doing(&self, members: &[&Member]) -> Option<&str> {
        let ((first, _), who) = (members.split_first()?, who(members));
        let groups = || self.finding.groups.iter().filter(|group| group.blamed == first.is_blamed);
        if let Some(group) = groups().find(|group| group.who == who) {
            return Some(&group.doing);
        }
        let function = &telling_frame(first.stack)?.function;
        let here = groups().filter(|group| group.frames.first().is_some_and(|frame| frame.function == *function));
        let doings = BTreeSet::from_iter(here.map(|group| group.doing.as_str()));
        doings.first().copied().filter(|_| doings.len() == 1)
    }

    fn step(&mut self, member: &Member, depth: usize) -> Markup {
        let (step, is_innermost) = (member.steps[depth], depth + 1 == member.steps.len());
        let most = if step[0].user { 1 } else { MOST_FOLDED_FRAMES.min(self.rows_left.max(1)) };
        let shown = &step[..step.len().min(most)];
        self.rows_left = self.rows_left.saturating_sub(shown.len());
        let path = |frame: &Frame| frame.file.as_ref().or(frame.module.as_ref()).map(|path| label(path, 200));
        let row = |frame: &Frame, is_last: bool| {
            html! { div.frame.last[is_last] {
                span { (label(&frame.function, 160)) @if frame.user && step.len() > 1 { " (recursive)" } }
                span title=[path(frame)] { (label(&frame.place(), 80)) }
                @if let Some(source) = &frame.source { span { (label(source, 200)) } }
            } }
        };
        let named = || step.iter().filter(|frame| !frame.function.starts_with("0x"));
        // A decorator says less than the function that it wraps.
        let call = named().rfind(|frame| !frame.function.contains("<locals>"));
        html! {
            @if step[0].user {
                (row(&step[0], user_frame(member.stack).is_some_and(|own| std::ptr::eq(own, &step[0]))))
            } @else {
                details open[member.steps.len() == 1 && member.is_blamed] {
                    summary {
                        (words::counted(step.len() as u64, "library frame"))
                        @if let Some((inner, outer)) = named().next().zip(call).filter(|_| is_innermost) {
                            ": " code { (label(&outer.function, 50)) }
                            @if !std::ptr::eq(inner, outer) { " … " code { (label(&inner.function, 50)) } }
                        }
                    }
                    @for frame in shown.iter().rev() { (row(frame, false)) }
                }
            }
        }
    }

    /// Threads that share their first `depth` steps, from there on.
    fn branch(&mut self, members: &[&Member], mut depth: usize) -> Markup {
        let mut shared = Vec::new();
        let mut parts = loop {
            let parts = split(members, |member| member.key(depth));
            if parts.len() > 1 || members[0].key(depth).is_none() {
                break parts;
            }
            shared.push(self.step(members[0], depth));
            depth += 1;
        };
        if parts.len() == 1 {
            // The same stack throughout, which some may still be blamed for.
            parts = split(members, |member| member.is_blamed);
        }
        let lacks = |part: &[&Member], has: fn(&Member) -> bool| !part.iter().any(|member| has(member));
        parts.sort_by_key(|part| {
            (lacks(part, |it| it.is_blamed), lacks(part, |it| it.name.is_empty()), std::cmp::Reverse(part.len()))
        });
        let (is_leaf, is_blamed) = (parts.len() == 1, members.iter().all(|member| member.is_blamed));
        let rest = parts.split_off(parts.len().min(if self.rows_left > 0 { MOST_BRANCHES } else { 1 })).concat();
        let below = Vec::from_iter(parts.iter().filter(|_| !is_leaf).map(|part| self.branch(part, depth)));
        let rest =
            html! { @if !rest.is_empty() { li { p.who { b { (who(&rest)) } " " span { "at other places" } } } } };
        if depth == 0 && !is_leaf {
            let blamed = parts.iter().filter(|part| part.iter().any(|member| member.is_blamed)).count();
            let (open, folded) = below.split_at(below.len().min(blamed.max(OPEN_ROOTS)));
            return html! {
                @for branch in open { (branch) }
                @if folded.is_empty() { (rest) } @else {
                    li { details.fold { summary { "Other threads" } ul { @for branch in folded { (branch) } (rest) } } }
                }
            };
        }
        html! {
            li.blamed[is_blamed] {
                p.who {
                    b { (who(members)) }
                    @if let Some(doing) = self.doing(members).filter(|_| is_leaf) { " " span { (label(doing, 160)) } }
                    @if is_leaf && is_blamed && self.finding.verdict.is_failure() { " " span.badge.bad { (crate::wording::role(self.finding).to_lowercase()) } }
                }
                @for step in shared { (step) }
                @if !is_leaf { ul { @for branch in below { (branch) } (rest) } }
            }
        }
    }
}

pub fn draw(finding: &Finding, scene: Option<&Scene>) -> Option<Markup> {
    let mut members = members(finding, scene);
    members.sort_by_key(|member| (!member.name.is_empty(), member.rank));
    let (all, mut tree) = (Vec::from_iter(&members), Tree { finding, rows_left: MOST_ROWS });
    (!all.is_empty()).then(|| html! { div.tree { ul { (tree.branch(&all, 0)) } } })
}
