//! A section for each signature: who is to blame, the evidence, and where it strikes.

use super::opening::finding_badge;
use super::{devices, role, share_cell, who};
use crate::ReportData;
use crate::charts::columns::{Column, Columns};
use crate::charts::{Unit, stack_tree, timeline, waits, wrong_map};
use crate::data::{DETAILED_FINDINGS, Exhibit};
use crate::document::{Block, Cell, Section};
use crate::text;
use crate::wording;
use hangdog_model::{Culprit, Finding, FindingGroup, Mismatch, Verdict, telling_frame, words};

const MOST_BINS: u64 = 40;

fn facts(group: &FindingGroup, data: &ReportData) -> Option<Block> {
    let (finding, counts) = (&group.first, data.summary.counts);
    let trials = counts.chances_of(finding.verdict);
    // A search picks its trials, so their share is no rate.
    let rate = group.rate.filter(|_| data.course.plans.is_empty()).map(|rate| format!(": {}", wording::rate(&rate)));
    let seen = format!(
        "{} of {trials} trials{}; first in trial {}, which is shown",
        group.count,
        rate.unwrap_or_default(),
        group.first_trial
    );
    let seen = match group.interrupted {
        true => {
            format!("Trial {}, which was stalled when hangdog was interrupted, and is not counted", group.first_trial)
        }
        false => seen,
    };
    let position = &finding.position;
    let test = position.test.as_ref().map(|test| match &position.phase {
        Some(phase) => format!("{test} ({phase})"),
        None => test.clone(),
    });

    let chaos = data.course.chaos.get(&group.first_trial);
    let is_loop = counts.total() > 1;
    let suspect_devices = crate::devices::attributions(group, &data.summary);
    Block::facts([
        ("Seen in", (is_loop || group.interrupted).then_some(Cell::Text(seen))),
        ("Ended by", finding.ended_by.as_ref().map(Cell::prose)),
        (
            "Hosts",
            crate::hosts::attributions(group).into_iter().reduce(|all, next| format!("{all}; {next}")).map(Cell::Text),
        ),
        ("Suspect devices", (!suspect_devices.is_empty()).then(|| Cell::Text(suspect_devices.join("; ")))),
        ("Devices", finding.device_summary.as_ref().map(Cell::prose)),
        ("Chaos", chaos.filter(|run| run.recipe != "none").map(|run| Cell::code(&run.recipe))),
        ("Test", test.map(Cell::Code)),
        ("Step", position.step.as_ref().map(Cell::code)),
        ("Iteration", position.iteration.filter(|_| finding.mismatch.is_none()).map(Cell::prose)),
    ])
}

fn mismatch(mismatch: &Mismatch) -> Option<Block> {
    let hexadecimal = |bytes: &String| (!bytes.is_empty()).then(|| Cell::code(bytes));
    let held = format!("rank {}, epoch {}, offset {}", mismatch.rank, mismatch.epoch, mismatch.offset);
    let source =
        [mismatch.source_rank.map(|it| format!("rank {it}")), mismatch.source_epoch.map(|it| format!("epoch {it}"))];
    Block::facts([
        ("Wrong result", Some(Cell::Text(held))),
        ("Source", source.into_iter().flatten().reduce(|rank, epoch| format!("{rank}, {epoch}")).map(Cell::Text)),
        ("Found", hexadecimal(&mismatch.found)),
        ("Expected", hexadecimal(&mismatch.expected)),
    ])
}

fn culprits(finding: &Finding) -> Option<Block> {
    let row = |culprit: &Culprit| {
        let place = telling_frame(&culprit.stack).map(|frame| Cell::code(frame.place()));
        let (pid, tid) = (culprit.rank.map(|_| culprit.pid), culprit.tid.filter(|&tid| tid != culprit.pid));
        let [pid, tid] = [pid, tid].map(|id| Cell::or_empty(id.map(Cell::number)));
        vec![
            Cell::Text(who(culprit)),
            Cell::code(&culprit.host),
            pid,
            tid,
            Cell::prose(&culprit.reason),
            Cell::or_empty(place),
        ]
    };
    let is_plural = finding.culprits.len() > 1 && finding.verdict.is_failure();
    let title = format!("{}{}", role(finding), if is_plural { "s" } else { "" });
    Block::table(title, &["Who", "Host", "Pid", "Thread", "Why", "Where"], finding.culprits.iter().map(row))
}

fn sites(group: &FindingGroup) -> Option<Block> {
    let row = |site: &hangdog_model::Site| {
        let share = site.count as f64 / group.count as f64;
        vec![Cell::code(&site.site), share_cell(share, format!("{} of {}", site.count, group.count))]
    };
    Block::table("Where it strikes", &["Place", "Trials"], group.sites.iter().map(row)).filter(|_| group.count > 1)
}

/// From iteration 0, so that "always near 1500" and "anywhere" look different.
fn iterations(sorted: &[u64], verdict: Verdict) -> Option<Block> {
    let [first, .., last] = *sorted else { return None };
    let sizes = (0..19).flat_map(|power| [1, 2, 5].map(|round| round * 10u64.pow(power)));
    let size = sizes.into_iter().find(|size| last / size < MOST_BINS)?;
    let column = |bin: u64| {
        let from = bin.saturating_mul(size);
        let count = sorted.partition_point(|at| at / size <= bin) - sorted.partition_point(|at| at / size < bin);
        let tip = format!("{} from iteration {from}", words::counted(count as u64, "trial"));
        Column { name: from.to_string(), parts: vec![(verdict.name(), count as f64)], tip, ..Column::default() }
    };
    let caption = match first == last {
        true => format!("Always at iteration {first}."),
        false => format!("At iterations {first} to {last}, with a median of {}.", sorted[sorted.len() / 2]),
    };
    let chart = Columns {
        columns: (0..=last / size + 1).map(column).collect(),
        unit: Unit::Count,
        height: 110.0,
        x_title: "iteration",
        description: caption.clone(),
        key: Vec::new(),
    };
    Some(Block::Picture { title: "When it strikes".into(), picture: chart.draw(), as_text: caption.clone(), caption })
}

pub fn timeline(trial: u64, finding: Option<&Finding>, data: &ReportData) -> Option<Block> {
    let Exhibit { scene, timeline } = data.exhibits.get(&trial)?;
    let stalls = data.course.chaos.get(&trial).map_or(&[][..], |run| &run.stalls);
    let picture = timeline::draw(timeline.as_ref()?, stalls, finding, scene.as_ref())?;
    let title = if data.summary.counts.total() > 1 { format!("Timeline of trial {trial}") } else { "Timeline".into() };
    Some(Block::picture(title, "Sampled from CPU and I/O counters, in which spinning looks like work.", picture))
}

fn section(group: &FindingGroup, data: &ReportData, is_headline: bool) -> Section {
    let finding = &group.first;
    let scene = data.exhibits.get(&group.first_trial).and_then(|exhibit| exhibit.scene.as_ref());
    let stacks = stack_tree::draw(finding, scene).map(|picture| Block::Picture {
        title: "Stacks".into(),
        caption: "Outermost call first. The tree branches where threads part ways.".into(),
        picture,
        as_text: wording::table("", &text::stack_rows(finding)),
    });
    let stress = data.summary.stress.as_ref();
    let map = stress
        .filter(|_| finding.verdict == Verdict::Wrong)
        .and_then(|it| wrong_map::draw(it.ranks, &it.wrong_results));
    let lines = Some(finding.last_lines.clone()).filter(|lines| !lines.is_empty());
    let evidence = group.evidence.as_ref().map(|folder| std::path::Path::new(&data.summary.record).join(folder));
    let files = Some(group.evidence_files.join(", ")).filter(|files| !files.is_empty());
    let on_hang = data.on_hang_lines.get(&group.first_trial).cloned();
    let opening = [(!is_headline).then(|| Block::Text(finding.summary.clone())), facts(group, data)];
    let blocks = [
        finding.mismatch.as_ref().and_then(mismatch),
        map.map(|map| {
            Block::picture("Wrong data by rank and epoch", "A run ends soon after its first wrong result.", map)
        }),
        stacks,
        waits::draw(finding).map(|graph| Block::picture("Who waits for whom", "", graph)),
        timeline(group.first_trial, Some(finding), data)
            .filter(|_| !data.has_own_ranks() || finding.verdict == Verdict::Hang),
        culprits(finding),
        devices::readings(finding),
        devices::cores(finding),
        sites(group),
        data.iterations.get(&finding.signature).and_then(|sorted| iterations(sorted, finding.verdict)),
        lines.map(|lines| Block::Output { title: "From its output", lines }),
        on_hang.map(|lines| Block::Output { title: "The end of what --on-hang printed", lines }),
        Block::facts([
            ("Evidence", evidence.map(|folder| Cell::code(folder.display()))),
            ("Kept there", files.map(Cell::Code)),
        ]),
    ];
    let opening = opening
        .into_iter()
        .flatten()
        .chain(Block::remarks("Why", &finding.reasons))
        .chain(crate::parting::blocks(finding));
    let blocks =
        opening.chain(blocks.into_iter().flatten()).chain(Block::remarks("Not seen", &finding.blind_spots)).collect();
    Section { title: finding.signature.to_string(), badge: Some(finding_badge(finding)), blocks }
}

pub fn sections(data: &ReportData) -> Vec<Section> {
    let (findings, leads) = (&data.summary.findings, data.summary.answer.is_none() && !data.expects_failures());
    let row = |group: &FindingGroup| {
        let finding = &group.first;
        let summary = Cell::Text(words::clipped(&finding.summary, 200));
        vec![Cell::Badge(finding_badge(finding)), Cell::code(&finding.signature), Cell::number(group.count), summary]
    };
    let overview = Block::table("", &["Verdict", "Signature", "Trials", "The first of them"], findings.iter().map(row));
    let overview = Section::of("Kinds of failure", overview.filter(|_| findings.len() > 1));
    let detailed =
        findings.iter().take(DETAILED_FINDINGS).map(|group| section(group, data, leads && findings.len() == 1));
    overview.into_iter().chain(detailed).collect()
}
