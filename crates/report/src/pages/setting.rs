//! Where and on what a record was made.

use crate::ReportData;
use crate::document::{Block, Cell, Section};

pub fn section(data: &ReportData) -> Option<Section> {
    let (start, summary) = (&data.start, &data.summary);
    summary.comparison.is_none().then_some(())?;
    let known = |text: &str| (!text.is_empty()).then(|| Cell::code(text));
    let commit = start.commit.as_ref().map(|commit| format!("{commit}{}", if start.dirty { ", modified" } else { "" }));
    let facts = Block::facts([
        ("Command", summary.answer.as_ref().and_then(|answer| answer.reproduce.as_ref()).and(known(&data.rerun()))),
        ("Profile", start.profile.as_deref().and_then(known)),
        ("Folder", known(&start.folder.to_os_string().to_string_lossy())),
        ("Commit", commit.map(Cell::Code)),
        ("Library", summary.stress.as_ref().and_then(|stress| known(&stress.library))),
        ("Host", known(&start.host)),
        ("Kernel", known(&start.kernel)),
        ("hangdog", known(&start.version)),
        ("Started", known(&start.started)),
        ("Seed", known(&start.seed)),
        ("Record", known(&summary.record)),
    ]);
    let variables =
        Block::facts(start.environment.iter().take(200).map(|(name, value)| (&**name, Some(Cell::code(value)))));
    let variables = variables.map(|variables| variables.folded("Environment"));
    Section::of("Versions", [facts, super::devices::versions(summary), variables].into_iter().flatten())
}
