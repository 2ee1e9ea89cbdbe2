//! The steps of a hunt, each with what it came to.

use super::opening::answer_badge;
use crate::ReportData;
use crate::document::{Block, Cell, Section};
use hangdog_model::answer::{AnswerOutcome, HuntStep};

pub fn section(data: &ReportData) -> Option<Section> {
    let row = |HuntStep { step, answer }: &HuntStep| {
        let confidence = answer.confidence.filter(|_| answer.outcome != AnswerOutcome::Inconclusive);
        let confidence = confidence.map(|share| Cell::Number(crate::wording::confidence(share)));
        vec![
            Cell::prose(step),
            Cell::Badge(answer_badge(answer)),
            Cell::prose(&answer.summary),
            Cell::or_empty(confidence),
        ]
    };
    Section::of(
        "Steps",
        Block::table("", &["Step", "Outcome", "What it came to", "Confidence"], data.steps().iter().map(row)),
    )
}
