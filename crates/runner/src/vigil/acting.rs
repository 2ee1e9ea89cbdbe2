//! Runs the hooks of a watched job, and then lets its keeper do what was asked for.

use super::Shared;
use crate::invocation::Message;
use crate::slot::Slot;
use hangdog_model::Event;
use hangdog_report::text;
use hangdog_trial::{Request, Then, TrialOutcome};
use std::sync::mpsc::Receiver;

pub(super) enum Deed {
    AfterHang(Box<TrialOutcome>),
    AfterTest,
}

/// A hook that fails is told of, and stops nothing.
pub(super) fn act(Shared { watch, session, companion }: &Shared, deeds: Receiver<Deed>) {
    let mut slot = Slot::new(session, &watch.trial, 0, Vec::new());
    for deed in deeds {
        match deed {
            Deed::AfterHang(outcome) => {
                let TrialOutcome { mut trial, scene, .. } = *outcome;
                // A job that has ended by itself has no processes left to ask.
                let (scene, known) = (scene.filter(|_| trial.exit.is_none()), trial.notes.len());
                if let Some(script) = &watch.trial.on_hang {
                    slot.on_hang(script, &mut trial, scene.as_ref(), &watch.job);
                }
                if let Some(scene) = scene.filter(|_| matches!(watch.then, Then::End { .. })) {
                    slot.triage(&mut trial, &scene);
                }
                for note in trial.notes.split_off(known) {
                    session.tell(Message::Warning(&note.summary));
                    let _ = session.append(&Event::Note { at_seconds: session.elapsed_seconds(), note });
                }
                let words =
                    trial.finding.map(|finding| text::without_colour(&text::hang(&finding))).unwrap_or_default();
                let words = session.state().tally.secrets.mask_text(&words);
                companion.send(&Request::Act(words));
            }
            Deed::AfterTest => {
                let seconds = Some(watch.trial.hook_timeout_seconds());
                let reset = watch
                    .trial
                    .reset
                    .iter()
                    .try_for_each(|script| slot.required_hook("reset", script, &watch.job, seconds));
                reset.unwrap_or_else(|error| session.tell(Message::Warning(&error.to_string())));
                companion.send(&Request::GoOn);
            }
        }
    }
}
