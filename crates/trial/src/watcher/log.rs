//! The file of `--log`: a line for each look, so that a missed hang can be explained.

use crate::protocol::Judging;
use hangdog_judge::{ClassifiedScene, Ruling, Stall};
use hangdog_model::{Finding, OsText, words};
use std::fs::File;
use std::io::Write;

pub struct Log(Option<(File, String)>);

impl Log {
    /// A log that cannot be written changes no verdict.
    pub fn open(judging: &Judging) -> Log {
        let open = |path: &OsText| File::options().append(true).create(true).open(path.to_os_string()).ok();
        Log(judging.log.as_ref().and_then(open).map(|file| (file, judging.log_label.clone())))
    }

    pub fn line(&self, at_seconds: f64, text: impl FnOnce() -> String) {
        if let Some((file, trial)) = &self.0 {
            // One write, since several slots may share the file.
            let line = format!("{trial} at {at_seconds:.1} s: {}\n", text().replace(char::is_control, " "));
            let _ = (&*file).write_all(line.as_bytes());
        }
    }

    /// `case` is missing where another host has said only that a rank is at work.
    pub fn acquittal(&self, at_seconds: f64, case: Option<&ClassifiedScene>) {
        self.line(at_seconds, || match case.map(ClassifiedScene::sign_of_work) {
            Some(Some(sign)) => format!("at work: {sign}"),
            Some(None) => {
                "not shown to wait: a thread could not be followed, or a part of the job is unseen".to_owned()
            }
            None => "at work: a rank on another host".to_owned(),
        });
    }

    pub fn stall(&self, at_seconds: f64, ruling: Ruling, stall: &Stall, finding: &Finding) {
        self.line(at_seconds, || {
            let state = match ruling {
                Ruling::Restarted => {
                    format!("waiting, but thread {} has woken since the last look", stall.last_to_wake)
                }
                Ruling::Waiting { stalled_seconds, limit_seconds } => {
                    format!("stalled for {} of {}", words::duration(stalled_seconds), words::duration(limit_seconds))
                }
                Ruling::Hang { stalled_seconds } => format!("hung for {}", words::duration(stalled_seconds)),
            };
            format!("{state}: {}", finding.summary)
        });
    }
}
