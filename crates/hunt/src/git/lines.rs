//! Follows a line of source from one commit to another.

use super::Repository;
use hangdog_model::recipe::plain_name;
use hangdog_sys::error::{Error, Result};

/// Where a line is after the changes of a `git diff -U0`. One that was changed keeps its place among the new lines of
/// its hunk, and one that was removed gives way to the next.
fn after_changes(line: u32, diff: &str) -> u32 {
    let stretch = |text: &str| -> Option<(u32, u32)> {
        let (start, count) = text.get(1..)?.split_once(',').unwrap_or((text.get(1..)?, "1"));
        let (start, count): (u32, u32) = (start.parse().ok()?, count.parse().ok()?);
        // An empty stretch is given by the line before it.
        Some((start + u32::from(count == 0), count))
    };
    let hunk = |header: &str| {
        let mut words = header.strip_prefix("@@ ")?.split(' ');
        stretch(words.next()?).zip(stretch(words.next()?))
    };
    match diff.lines().filter_map(hunk).take_while(|((old, _), _)| *old <= line).last() {
        Some(((old, removed), (new, added))) if line < old + removed => new + (line - old).min(added.saturating_sub(1)),
        Some(((old, removed), (new, added))) => new + added + (line - old - removed),
        None => line,
    }
}

impl Repository {
    /// `name` is the last part of the file's path. A file that neither commit has changed keeps its lines.
    pub fn line_after(&self, name: &str, line: u32, [before, after]: &[String; 2]) -> Result<u32> {
        let mut changed = self.git("diff-tree -r -z --name-only").arg(before).arg(after).paths()?;
        changed.retain(|path| path.file_name().is_some_and(|own| plain_name(&own.to_string_lossy()) == name));
        match &changed[..] {
            [] => Ok(line),
            [path] => {
                let diff =
                    self.git("diff-tree -U0 -w").arg(before).arg(after).arg("--").arg(self.top.join(path)).bytes()?;
                Ok(after_changes(line, &String::from_utf8_lossy(&diff)))
            }
            _ => Err(Error::usage(format!(
                "--chaos names a line of {name}, and several files of that name have changed"
            ))
            .hint("give a bare --chaos, and the search learns a recipe that suits every build")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_followed_past_additions_changes_and_removals() {
        let diff = "--- a/f\n+++ b/f\n@@ -2,0 +3,2 @@ f\n+a\n+b\n@@ -5,2 +7 @@\n-c\n-d\n+e\n@@ -9 +9,0 @@\n-g\n";
        assert_eq!(
            [1, 2, 3, 4, 5, 6, 7, 8, 9, 10].map(|line| after_changes(line, diff)),
            [1, 2, 5, 6, 7, 7, 8, 9, 10, 10]
        );
    }
}
