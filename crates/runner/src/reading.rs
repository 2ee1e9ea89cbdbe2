//! From a record on disk to what reports are made of.

use hangdog_model::{Event, Summary, Unfinished};
use hangdog_record::{Evidence, PAGE_NAME};
use hangdog_report::{DETAILED_FINDINGS, Exhibit, ReportData, Tally};
use hangdog_sys::error::Result;
use std::path::Path;

pub fn read(folder: &Path) -> Result<ReportData> {
    // Asked first, so that a run that ends meanwhile is not taken for a killed one.
    let is_locked = hangdog_record::is_being_written(folder);
    let (mut tally, mut host) = (Tally::default(), String::new());
    hangdog_record::read(folder, |event| {
        tally.add(&event);
        if let Event::Start(start) = event {
            host = start.host;
        }
    })?;
    let unfinished = (!tally.has_ended).then(|| match is_locked {
        Some(true) => Unfinished::Running,
        // A network file system may keep each host's locks apart.
        Some(false) if host == hangdog_sys::proc::hostname() => Unfinished::Killed,
        _ => Unfinished::Unknown,
    });
    let page = Some(folder.join(PAGE_NAME)).filter(|page| page.is_file() && tally.has_ended);
    let report = page.map(|page| page.to_string_lossy().into_owned());
    let mut data = data(&tally, folder, unfinished);
    data.summary.report = report;
    Ok(data)
}

pub fn data(tally: &Tally, folder: &Path, unfinished: Option<Unfinished>) -> ReportData {
    let mut data = ReportData::new(tally, Summary { unfinished, ..tally.summary(&folder.to_string_lossy()) });
    let evidence = Evidence::of(folder);
    data.script =
        data.summary.answer.as_ref().and_then(|_| evidence.script()).map(|text| tally.secrets.mask_text(&text));
    for group in data.summary.findings.iter_mut().take(DETAILED_FINDINGS) {
        let trial = group.first_trial;
        group.evidence_files = evidence.names(trial);
        let lines = evidence.on_hang_lines(trial).map(|lines| tally.secrets.mask(&lines).unwrap_or(lines));
        data.on_hang_lines.extend(lines.map(|lines| (trial, lines)));
    }
    data
}

pub fn with_exhibits(data: ReportData, folder: &Path) -> ReportData {
    let mut evidence = Evidence::of(folder);
    data.with_exhibits(|trial| Exhibit { scene: evidence.scene(trial), timeline: evidence.timeline(trial) })
}
