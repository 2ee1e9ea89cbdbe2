//! Python's locks record no owner, so who holds which is read from the `with` blocks around each frame.

use super::outline::{Outline, Statement};

/// The objects that a `with` enters, other than fresh ones such as `open(...)`.
fn entered(statement: &Statement) -> Vec<String> {
    let items = statement.operand().split(',').filter(|_| statement.keyword() == "with");
    let objects = items.map(|item| item.split(" as ").next().unwrap_or(item).trim());
    objects.filter(|object| !object.contains(['(', ')']) || object.contains("lock")).map(str::to_owned).collect()
}

fn object_of(statement: &Statement, method: &str) -> Option<String> {
    let (before, _) = statement.text.split_once(method)?;
    before.rsplit([' ', '(']).next().map(str::to_owned)
}

/// The lock being taken by a thread whose innermost frame is on `line`.
pub fn wanted(outline: &Outline, line: u32) -> Option<String> {
    let mut on_line =
        outline.statements[..=outline.at(line)?].iter().rev().take_while(|statement| statement.line == line);
    on_line.find_map(|statement| entered(statement).pop().or_else(|| object_of(statement, ".acquire(")))
}

/// The locks that a frame on `line` has taken and not given back, `wanted` possibly among them.
pub fn held(outline: &Outline, line: u32) -> Vec<String> {
    let Some(index) = outline.at(line) else { return Vec::new() };
    let enclosing: Vec<usize> = outline.within_function(index).collect();
    let mut held: Vec<String> = enclosing.iter().rev().flat_map(|&index| entered(&outline.statements[index])).collect();
    let function = outline.function_of(index);
    for earlier in &outline.statements[function.map_or(0, |def| def + 1)..=index] {
        if earlier.parent == function || earlier.parent.is_some_and(|parent| enclosing.contains(&parent)) {
            let released = object_of(earlier, ".release(");
            held.retain(|lock| Some(lock) != released.as_ref());
            held.extend(object_of(earlier, ".acquire("));
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_taking_a_lock_are_seen() {
        let source = "def f():\n a.acquire()\n b.acquire()\n b.release()\n with open(p) as f, self.c:\n  d.acquire()\n";
        let outline = Outline::parse(source);
        assert_eq!(wanted(&outline, 6).as_deref(), Some("d"));
        assert_eq!(held(&outline, 6), ["self.c", "a", "d"]);
        assert_eq!(wanted(&outline, 4), None);
    }
}
