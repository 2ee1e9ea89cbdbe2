//! Finds the user's own modules that a file imports, where projects usually keep them.

use super::outline::{Outline, Statement};
use std::path::Path;

/// How far above a file the root of its project is looked for.
const MOST_LEVELS: usize = 5;

/// Each name after `from M import` may be a module too.
fn modules(statement: &Statement) -> Vec<String> {
    let listed = |list: &str| {
        let items = list.trim_matches(['(', ')', ' ']).split(',');
        items.filter_map(|item| item.split_whitespace().next().map(str::to_owned)).collect::<Vec<_>>()
    };
    match (statement.keyword(), statement.operand().split_once(" import")) {
        ("import", _) => listed(statement.operand()),
        ("from", Some((module, list))) => {
            let dot = if module.ends_with('.') { "" } else { "." };
            listed(list).iter().map(|name| format!("{module}{dot}{name}")).chain([module.to_owned()]).collect()
        }
        _ => Vec::new(),
    }
}

pub fn imported_files(
    outline: &Outline,
    file: &str,
    exists: &dyn Fn(&str) -> bool,
    is_users: &dyn Fn(&str) -> bool,
) -> Vec<String> {
    let folders: Vec<&Path> = Path::new(file).ancestors().skip(1).take(MOST_LEVELS).collect();
    let with_sources = folders.iter().flat_map(|folder| [folder.to_path_buf(), folder.join("src")]);
    let roots: Vec<_> = with_sources.filter(|root| root.to_str().is_some_and(exists)).collect();
    let find = |module: String| {
        let name = module.trim_start_matches('.');
        let relative = (module.len() - name.len()).checked_sub(1).map(|level| folders.get(level));
        let roots = match relative {
            Some(folder) => vec![*folder?],
            None => roots.iter().map(AsRef::as_ref).collect(),
        };
        let stem = name.replace('.', "/");
        let candidates = |root: &&Path| [root.join(format!("{stem}.py")), root.join(&stem).join("__init__.py")];
        let mut paths = roots.iter().flat_map(candidates).flat_map(|path| path.into_os_string().into_string());
        paths.find(|path| exists(path) && is_users(path))
    };
    outline.statements.iter().flat_map(modules).filter_map(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_found_beside_above_and_in_packages() {
        let files = ["/p/tests/util.py", "/p/src/rig/clock.py", "/p/src/rig/__init__.py", "/p/base.py"];
        let exists = |path: &str| files.iter().any(|file| Path::new(file).starts_with(path));
        let outline = Outline::parse("import os, util as u\nfrom rig import (clock, Board)\nfrom .. import base");
        assert_eq!(imported_files(&outline, "/p/tests/test_a.py", &exists, &|_| true), files);
    }
}
