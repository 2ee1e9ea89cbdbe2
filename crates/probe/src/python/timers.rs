//! Recognises a heartbeat made of ever new `threading.Timer`s. Their threads do not show what they will call.

use super::effects::*;
use super::outline::{Outline, calls};

/// Whether the source starts timers, and only for functions that do nothing but log and start the next.
pub fn only_tick(outline: &Outline) -> bool {
    let statements = &outline.statements;
    let is_idle = |index: usize| {
        let statement = &statements[index];
        let text = statement.text.to_lowercase();
        let rearms = calls(&text).all(|call| ["timer", "start"].contains(&call))
            && (text.contains('(') || text.contains("daemon"));
        let decides =
            ["if", "elif"].contains(&statement.keyword()) && !STOP_WORDS.iter().any(|word| text.contains(word));
        let signals = outline
            .reach([index])
            .any(|at| calls_any(&statements[at].text, MUTATES) || escape(&statements[at]).is_some());
        rearms || !decides && !signals && functions_only_look(outline, [index])
    };
    let ticks = |arguments: &str| {
        let bodies: Vec<usize> = passed_functions(outline, arguments).collect();
        !arguments.contains("lambda")
            && bodies.iter().any(|&index| calls_any(&statements[index].text, "Timer"))
            && bodies.into_iter().all(is_idle)
    };
    let mut timers =
        outline.mentions("Timer").filter_map(|(_, statement)| statement.text.split_once("Timer(")).peekable();
    timers.peek().is_some() && timers.all(|(_, arguments)| ticks(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_is_told_from_timers_that_lead_somewhere() {
        let ticks = |body: &str, rest: &str| {
            let rearm = "next = Timer(1, beat)\n next.daemon = True\n next.start()";
            only_tick(&Outline::parse(&format!("def beat():\n {body}\n {rearm}\n{rest}")))
        };
        assert!(ticks("print(time.time())", "beat()"));
        assert!(ticks("if stop.is_set(): return", "Timer(1, beat).start()"));
        assert!(!ticks("print(1)", "Timer(9, done.set).start()"));
        for body in ["if time.time() > end: return", "done.set()", "ticks.put(1)", "self.ticks += 1", "work()"] {
            assert!(!ticks(body, "beat()"), "{body}");
        }
    }
}
