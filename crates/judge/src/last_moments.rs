//! Adds to a failure what the ranks' last moments show: the stack of a crash, and where the ranks had parted.

use crate::classified::ClassifiedScene;
use crate::describe::shown_frames;
use crate::failure;
use crate::parting::{self, Parted};
use crate::phrases::process_name;
use crate::printed::lost_a_peer;
use hangdog_model::{Culprit, Ending, Finding, Scene, StackGroup, Verdict, telling_frame, words};
use hangdog_runtimes::framework_frames;

const MOST_GROUPS: usize = 8;

fn crashed_group(first: &Ending) -> Option<StackGroup> {
    const INNERMOST: usize = 4;
    telling_frame(&first.stack)?;
    let mut frames = Vec::from_iter(shown_frames(&first.stack).cloned());
    // The fault itself may lie far inside a library.
    let inside = first.stack.iter().take_while(|frame| !frame.user && !frames.contains(frame));
    let named = inside.filter(|frame| !frame.function.starts_with("0x") && !frame.python);
    frames.splice(..0, Vec::from_iter(named.take(INNERMOST).cloned()));
    Some(StackGroup {
        who: process_name(first.rank, &first.name, first.pid),
        doing: format!("got {}", hangdog_model::signal_name(first.signal()?)),
        blamed: true,
        has_ranks: first.rank.is_some(),
        frames,
        within: framework_frames(&first.stack).next().cloned(),
        waits_for: Vec::new(),
    })
}

/// Makes the ranks that left the rest the culprits, in place of the one that happened to fail first.
fn blame_the_parting(finding: &mut Finding, parted: &Parted, ended: &Scene) {
    let lanes = &parted.parting.lanes;
    let cause = if parted.is_by_leaving { "" } else { "a mismatch of collectives: " };
    finding.summary = format!("{cause}{}; then {}", parted.summary(), finding.summary);
    finding.singles_nobody_out = parted.culprits().is_empty();
    let mut culprits = Vec::new();
    for (lane, ranks) in lanes.iter().zip(&parted.ranks).filter(|(lane, _)| lane.blamed || finding.singles_nobody_out) {
        for &rank in ranks {
            let Some(ending) = ended.ended.iter().rfind(|it| it.rank == Some(rank) && it.trail.is_some()) else {
                continue;
            };
            let (reason, stack) = (format!("went to {}", lane.call.what), lane.frames.clone());
            culprits.push(Culprit { reason, stack, exception: None, ..failure::culprit(ended, ending) });
        }
    }
    finding.culprits = culprits;
    let group = |lane: &hangdog_model::CallLane| StackGroup {
        who: lane.who.clone(),
        doing: format!("went to {}", lane.call.what),
        blamed: lane.blamed,
        has_ranks: true,
        frames: lane.frames.iter().filter(|frame| frame.user).cloned().collect(),
        within: lane.frames.first().filter(|frame| !frame.user).cloned(),
        waits_for: Vec::new(),
    };
    finding.groups = lanes.iter().map(group).collect();
}

/// `ended` holds the job's endings, and `at_the_crash` is the scene that was taken while a crashing rank was held.
pub fn add(finding: &mut Finding, ended: &Scene, at_the_crash: Option<&Scene>) {
    let is_first =
        |ending: &&Ending| finding.culprits.first().is_some_and(|it| ended.locate(ending.pid) == (&*it.host, it.pid));
    let Some(first) = ended.ended.iter().rfind(is_first) else { return };
    let witnesses = failure::witnesses(ended.ended.iter());
    // A rank that has left explains only the loss of a peer, and not a rank that failed for reasons of its own.
    let follows_from = |parted: &Parted| !parted.is_by_leaving || first.exception.as_ref().is_some_and(lost_a_peer);
    let parted =
        parting::among_collectives(&witnesses).filter(follows_from).filter(|_| failure::failed_in_a_call(first));
    if let Some(parted) = parted {
        blame_the_parting(finding, &parted, ended);
        finding.parting = Some(parted.parting);
    } else if finding.verdict == Verdict::Crash {
        finding.last_calls = parting::last_calls(&witnesses, first.rank);
        finding.groups.extend(crashed_group(first));
        if let Some(scene) = at_the_crash.filter(|_| !finding.groups.is_empty()) {
            finding.groups.extend(ClassifiedScene::new(scene, &[]).beside_a_crash(first).into_iter().take(MOST_GROUPS));
        }
        if let Some(rank) = first.rank.filter(|_| finding.last_calls.first().is_some_and(|lane| !lane.blamed)) {
            let who = words::ranks([rank]);
            finding
                .blind_spots
                .push(format!("the last collectives of {who} could not be read, as when it crashes with the GIL held"));
        }
    }
}
