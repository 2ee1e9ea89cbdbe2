//! What the judge makes of scenes that were saved from real jobs, so that a rule can be changed without running any.
//!
//! Each `scenes/NAME.json.gz` has its expected judgement in `scenes/NAME.txt`. `scenes/add` saves a new one.

use flate2::read::GzDecoder;
use hangdog_judge::{Assessment, Case};
use hangdog_model::Scene;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The assessment and the culprits, and then each process with the rule that each of its threads falls under.
fn judgement(scene: &Scene) -> String {
    let case = Case::new(scene, &[]);
    let mut lines = match case.assess() {
        Assessment::Progress => vec![format!("progress: {}", case.sign_of_work().unwrap_or("nothing waits".into()))],
        Assessment::Undecided => vec!["undecided".to_owned()],
        Assessment::Stalled(_) => {
            let finding = case.diagnose();
            let mut lines = vec![format!("{} {}: {}", finding.certainty.unwrap(), finding.signature, finding.summary)];
            lines.extend(finding.culprits.iter().map(|it| format!("culprit: rank {:?}, {}", it.rank, it.reason)));
            lines.extend(finding.blind_spots.iter().map(|spot| format!("blind spot: {spot}")));
            lines
        }
    };
    for process in &scene.processes {
        lines.push(process.rank.map_or(process.name.clone(), |rank| format!("{} (rank {rank})", process.name)));
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for thread in &process.threads {
            let (activity, rule) = case.ruling(thread.tid);
            *counts.entry(format!("{}: {} [{rule}]", thread.name, activity.name())).or_default() += 1;
        }
        lines.extend(counts.iter().map(|(threads, count)| format!("  {count} x {threads}")));
    }
    lines.join("\n") + "\n"
}

#[test]
fn saved_scenes_are_judged_as_before() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenes");
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(files.filter_map(|file| Some(file.strip_suffix(".json.gz")?.to_owned())));
    assert!(!names.is_empty(), "there are no scenes in {}", folder.display());

    let mut changed = Vec::new();
    for name in names {
        let file = fs::File::open(folder.join(format!("{name}.json.gz"))).unwrap();
        let scene = serde_json::from_str(&std::io::read_to_string(GzDecoder::new(file)).unwrap()).unwrap();
        let (judged, snapshot) = (judgement(&scene), folder.join(format!("{name}.txt")));
        if std::env::var_os("RENEW_SCENES").is_some() {
            fs::write(&snapshot, &judged).unwrap();
        }
        if fs::read_to_string(snapshot).unwrap_or_default() != judged {
            changed.push(name);
        }
    }
    let advice = "run `RENEW_SCENES=1 cargo test -p hangdog-judge --test scenes`, and read `git diff`";
    assert!(changed.is_empty(), "{changed:?} are judged differently now: {advice}");
}
