//! Workflow commands for GitHub Actions, and text that cannot be taken for one.

use crate::ReportData;
use crate::pages::opening;
use crate::wording::plain;
use hangdog_model::{FindingGroup, Frame, words};
use std::path::{Component, Path, PathBuf};

/// A step shows no more of each level.
const MOST_ANNOTATIONS: usize = 10;

fn escaped(text: &str) -> String {
    words::clipped(&plain(text), 2000).replace('%', "%25").replace("##[", "##\\[")
}

fn property(text: &str) -> String {
    escaped(text).replace(':', "%3A").replace(',', "%2C")
}

/// A frame's file as the repository names it, if it is one of the repository's.
fn within(workspace: &Path, folder: &Path, frame: &Frame) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for part in folder.join(frame.file.as_ref()?).components() {
        match part {
            Component::ParentDir => _ = path.pop(),
            _ => path.push(part),
        }
    }
    // A search runs the job in a checkout of its own, inside the record.
    let inside = path.strip_prefix(workspace).ok()?;
    let checkout = inside.iter().position(|part| part == "hangdog-trees");
    Some(inside.iter().skip(checkout.map_or(0, |at| at + 2)).collect())
}

fn annotation(group: &FindingGroup, data: &ReportData, workspace: &Path) -> String {
    let (finding, folder) = (&group.first, PathBuf::from(data.start.folder.to_os_string()));
    let level = match finding.verdict.is_failure() {
        _ if data.expects_failures() => "notice",
        true => "error",
        false => "warning",
    };
    let mut own_frames = finding.culprits.iter().flat_map(|culprit| &culprit.stack).filter(|frame| frame.user);
    let place = own_frames.find_map(|frame| Some((within(workspace, &folder, frame)?, frame.line?)));
    let place = place.map(|(file, line)| format!("file={},line={line},", property(&file.to_string_lossy())));
    let trials = format!("{} of {}", group.count, words::counted(data.summary.counts.total(), "trial"));
    let title = property(&format!("hangdog: {} in {trials}", finding.signature));
    let position = finding.position.describe().map(|position| format!("%0A{}", escaped(&position))).unwrap_or_default();
    format!("::{level} {}title={title}::{}{position}\n", place.unwrap_or_default(), escaped(&finding.summary))
}

/// One for each finding, at the culprit's line, after one for a search's answer.
pub fn annotations(data: &ReportData, workspace: &Path) -> String {
    let answer = data.summary.answer.iter().map(|answer| {
        let level = if answer.outcome.exit_code() != 0 && data.expects_failures() { "error" } else { "notice" };
        let title = format!("hangdog {}: {}", data.summary.command, opening::answer_badge(answer).word);
        format!("::{level} title={}::{}\n", property(&title), escaped(&answer.summary))
    });
    let findings = data.summary.findings.iter().map(|group| annotation(group, data, workspace));
    answer.chain(findings).take(MOST_ANNOTATIONS).collect()
}

/// The runner obeys `::` at the start of a line, after any space, and `##[` anywhere in one.
pub fn defused(text: &str) -> String {
    let line = |line: &str| match line.trim_start().starts_with("::") {
        true => line.replacen("::", "\\::", 1),
        false => line.to_owned(),
    };
    text.split_inclusive('\n').map(line).collect::<String>().replace("##[", "##\\[")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_from_the_root_of_the_workspace() {
        let name = |file: &str| {
            let frame = Frame { file: Some(file.into()), ..Frame::default() };
            within(Path::new("/w"), Path::new("/w/sub"), &frame).map(|path| path.display().to_string())
        };
        let files = ["a.py", "../b.c", "/w/.hangdog/r/hangdog-trees/tree0/src/c.c", "/usr/d.py"];
        assert_eq!(files.map(name), [Some("sub/a.py".into()), Some("b.c".into()), Some("src/c.c".into()), None]);
    }
}
