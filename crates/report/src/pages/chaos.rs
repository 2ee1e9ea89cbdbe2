//! What `--chaos` learned.

use super::rate_cells;
use crate::document::{Block, Cell, Section};
use crate::{ReportData, shares};
use hangdog_model::words::counted;

pub fn section(data: &ReportData) -> Option<Section> {
    let chaos = data.summary.chaos.as_ref().filter(|chaos| chaos.recipes_tried > 0 || chaos.recipe.is_some())?;
    let arms =
        [("with the recipe", chaos.failures, chaos.trials), ("left alone", chaos.plain_failures, chaos.plain_trials)];
    // The trials that a recipe was chosen on flatter it, so they get no interval.
    let rates = rate_cells([chaos.rate, shares::rate(chaos.plain_failures, chaos.plain_trials)]);
    let rows = arms.into_iter().zip(rates).filter(|((_, _, trials), _)| *trials > 0 && chaos.signature.is_some());
    let rows =
        rows.map(|((arm, failures, trials), rate)| vec![Cell::prose(arm), Cell::fraction(failures, trials), rate]);
    let artefacts =
        format!("{} may be the doing of chaos, and count for no recipe", counted(chaos.artefacts, "failure"));
    let race = chaos.race.as_ref();
    let blocks = [
        Some(Block::Text(crate::chaos::finding(chaos))),
        (chaos.artefacts > 0).then_some(Block::Remark { label: "Note", text: artefacts }),
        crate::chaos::slowed(chaos).map(|text| Block::Remark { label: "Slow", text }),
        race.map(|race| Block::Remark { label: "Race", text: race.describe() }),
        race.and_then(|race| {
            Block::facts(
                crate::chaos::race_facts(race).into_iter().map(|(label, fact)| (label, Some(Cell::Code(fact)))),
            )
        }),
        Block::facts([
            ("Replay with", chaos.recipe.as_ref().map(|recipe| Cell::Code(format!("--chaos={recipe}")))),
            ("Counted", chaos.signature.as_ref().map(Cell::code)),
            ("Recipes tried", Some(Cell::prose(chaos.recipes_tried))),
        ]),
        Block::table("", &["Trials", "Failed", "Failure rate"], rows),
    ];
    Section::of("Chaos", blocks.into_iter().flatten())
}
