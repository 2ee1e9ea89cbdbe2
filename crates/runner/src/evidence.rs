//! The files that are kept of a trial. Failing to keep one is said, and changes no verdict.

use crate::session::Session;
use hangdog_model::{Note, NoteKind, Scene, Timeline, Trial, telling_frame};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};

const KEPT_PER_SIGNATURE: u64 = 20;
const KEPT_PASSES: u64 = 3;
const MOST_COLLECTED_FILES: usize = 200;
/// Of a larger file, half of this is taken from each end.
const LARGEST_COLLECTED_BYTES: u64 = 16 << 20;

pub fn wants_passing_log(session: &Session) -> bool {
    session.state().tally.counts.pass < KEPT_PASSES
}

pub fn is_wanted(session: &Session, trial: &Trial) -> bool {
    trial
        .finding
        .as_ref()
        .is_some_and(|finding| session.state().tally.count_of(&finding.signature) < KEPT_PER_SIGNATURE)
}

/// Keeps of a finding only what rates and sites are counted from.
pub fn thin(trial: &mut Trial) {
    if let Some(run) = &mut trial.chaos {
        run.stalls.clear();
    }
    let Some(finding) = &mut trial.finding else { return };
    (finding.groups, finding.last_lines) = Default::default();
    for culprit in &mut finding.culprits {
        culprit.stack = telling_frame(&culprit.stack).cloned().into_iter().collect();
    }
}

/// Makes the trial's folder if need be, and has `write` put something in it.
pub fn save(session: &Session, trial: &mut Trial, what: &str, write: impl FnOnce(&Path) -> io::Result<()>) {
    let relative = format!("trials/{}", trial.number);
    let folder = session.folder.join(&relative);
    let made = fs::create_dir_all(&folder).inspect(|()| trial.evidence = Some(relative));
    if let Err(error) = made.and_then(|()| write(&folder)) {
        trial.notes.push(Note::new(NoteKind::Evidence, format!("{what} is missing from the record: {error}")));
    }
}

pub fn save_log(session: &Session, trial: &mut Trial, log: &[u8]) {
    if !log.is_empty() {
        save(session, trial, "the job's output", |folder| fs::write(folder.join("output.log"), log));
    }
}

pub fn save_scene(session: &Session, trial: &mut Trial, scene: &Scene) {
    save(session, trial, "a file of stacks", |folder| {
        fs::write(folder.join("stacks.txt"), hangdog_report::stacks(scene))?;
        fs::write(folder.join("scene.json"), serde_json::to_vec(scene)?)
    });
}

pub fn save_acquittal(session: &Session, trial: &mut Trial, scene: &Scene) {
    save(session, trial, "the last scene of work", |folder| {
        let heading = "This is the last look at which the job was taken to be at work. Any hang came after it.\n\n";
        fs::write(folder.join("acquittal.txt"), heading.to_owned() + &hangdog_report::stacks(scene))?;
        fs::write(folder.join("acquittal.json"), serde_json::to_vec(scene)?)
    });
}

pub fn save_timeline(session: &Session, trial: &mut Trial, timeline: &Timeline) {
    save(session, trial, "the timeline", |folder| {
        fs::write(folder.join("timeline.json"), serde_json::to_vec(timeline)?)
    });
}

/// Patterns are relative to `base`, where the job ran.
pub fn collect(session: &Session, trial: &mut Trial, patterns: &[glob::Pattern], base: &Path) {
    // A pattern is text, which the folder's own path need not be.
    let opened = File::open(Path::new(".").join(base));
    let base = &PathBuf::from(format!("/proc/self/fd/{}", opened.as_ref().map_or(-1, AsRawFd::as_raw_fd)));
    let real_base = base.canonicalize().unwrap_or_default();
    let is_record = |it: &Path| it.parent() == session.folder.parent() && it.join(hangdog_record::LOG_NAME).exists();
    // Records' own files are left out. A search's checkout is inside one, and its files are not.
    let is_foreign = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|real| !real.ancestors().take_while(|above| *above != real_base).any(is_record))
    };
    for pattern in patterns {
        let found = glob::glob(&base.join(pattern.as_str()).to_string_lossy()).into_iter().flatten().flatten();
        let files: Vec<PathBuf> =
            found.filter(|path| path.is_file() && is_foreign(path)).take(MOST_COLLECTED_FILES + 1).collect();
        match files.len() {
            0 => trial.notes.push(Note::new(NoteKind::Evidence, format!("--collect {pattern} matched no file"))),
            count if count > MOST_COLLECTED_FILES => {
                trial.notes.push(Note::new(
                    NoteKind::Evidence,
                    format!("--collect {pattern} took only {MOST_COLLECTED_FILES} files"),
                ));
            }
            _ => {}
        }
        for file in files.iter().take(MOST_COLLECTED_FILES) {
            let parts = file.strip_prefix(base).unwrap_or(file).components();
            let inside: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
            save(session, trial, &inside.to_string_lossy(), |folder| {
                copy_bounded(file, &folder.join("collected").join(&inside))
            });
        }
    }
}

fn copy_bounded(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let (mut source, mut copy, half) = (File::open(from)?, File::create(to)?, LARGEST_COLLECTED_BYTES / 2);
    io::copy(&mut (&source).take(half), &mut copy)?;
    if let Some(left_out @ 1..) = source.metadata()?.len().checked_sub(LARGEST_COLLECTED_BYTES) {
        write!(copy, "\n[hangdog left out {left_out} bytes here]\n")?;
        source.seek(SeekFrom::Start(half + left_out))?;
    }
    io::copy(&mut source.take(half), &mut copy).map(drop)
}
