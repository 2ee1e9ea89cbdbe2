//! Reads a Python loop to see whether it can end by itself.
//!
//! From outside, a loop that polls a flag and one that paces its work look the same. Their source does not. Whatever
//! is not recognised here counts as advancing, so a gap in these lists misses a hang and never invents one.

use super::outline::{Outline, Statement, calls, names};
use hangdog_model::LoopShape;
use std::collections::HashSet;
use std::ops::Range;

/// Calls that answer differently each time by their nature.
const MOVING: &str = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time thread_time \
    clock_gettime now utcnow Wtime default_timer next random randint randrange uniform choice urandom times";
/// Calls that only look, pause or tell.
const HARMLESS: &str = "sleep wait sched_yield print debug info warning warn error log flush write strftime format \
    ctime isoformat len any all min max sum abs int float str bool list set sorted round repr isinstance getattr \
    hasattr enumerate zip open close strip split join startswith endswith get items keys values Path exists lexists \
    isfile isdir access stat getsize getmtime listdir glob iterdir read_text read_bytes poll empty full qsize done \
    ready locked acquire release flock lockf trylock query check Test test Testall Iprobe iprobe Get_status kill \
    waitpid active_count active_children getpid get_rank get_lock unpack unpack_from from_bytes item connect \
    connect_ex create_connection socket";
const HANDS_OVER: &str = "put put_nowait send sendall sendto send_bytes notify notify_all set_result submit \
    call_soon_threadsafe Send Isend isend kill";
const RECEIVES: &str = "get get_nowait recv recv_bytes recvfrom accept select poll acquire result join readline";
const MUTATES: &str = "append appendleft add extend update insert pop popleft remove discard clear set release";
const SUPERVISES: &str = "poll is_alive exitcode returncode waitpid";
const STOP_WORDS: [&str; 7] = ["stop", "shutdown", "running", "closed", "killed", "quit", "cancel"];
const DEEPEST_CALL: u32 = 2;

fn is_one_of(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

fn calls_any(text: &str, list: &str) -> bool {
    calls(text).any(|call| is_one_of(list, call))
}

/// Whether a statement waits for something to arrive, as opposed to waiting for time to pass.
pub fn receives(statement: &Statement) -> bool {
    calls_any(&statement.text, RECEIVES) && !calls_any(&statement.text, "sleep")
}

fn is_endless_for(statement: &Statement) -> bool {
    statement.keyword() == "for" && calls_any(&statement.text, "count cycle")
}

/// The loop that governs a statement: the innermost `while` around it in its function, else the innermost `for`.
pub fn around(outline: &Outline, index: usize) -> Option<usize> {
    let find =
        |wanted: fn(&Statement) -> bool| outline.within_function(index).find(|&at| wanted(&outline.statements[at]));
    find(|s| s.keyword() == "while" || is_endless_for(s)).or_else(|| find(|s| s.keyword() == "for"))
}

/// Whether `statements` change nothing that outlives them, other than plain variables.
pub fn only_look(outline: &Outline, mut statements: Range<usize>, depth: u32) -> bool {
    statements.all(|index| {
        let statement = &outline.statements[index];
        let is_harmless = |call: &str| {
            let mut own = outline.definitions(call).peekable();
            if own.peek().is_some() {
                return depth < DEEPEST_CALL && own.all(|body| only_look(outline, body, depth + 1));
            }
            let is_question = call.starts_with("is_") || call.starts_with("has_");
            let is_error = call.ends_with("Error") || call.ends_with("Exception");
            let is_clock = is_one_of(MOVING, call) && call != "next";
            is_question || is_error || is_clock || is_one_of(HARMLESS, call)
        };
        let stores = statement.assignment().is_some_and(|(target, ..)| target.contains(['.', '[']));
        let keeps_state = depth > 0 && (stores || ["global", "nonlocal", "while"].contains(&statement.keyword()));
        let is_paced = statement.keyword() == "for" && calls_any(&statement.text, "range");
        !keeps_state && !is_paced && statement.keyword() != "yield" && calls(&statement.text).all(is_harmless)
    })
}

pub struct Loop<'a> {
    outline: &'a Outline,
    header: usize,
    body: Range<usize>,
}

impl<'a> Loop<'a> {
    pub fn new(outline: &'a Outline, header: usize) -> Loop<'a> {
        Loop { outline, header, body: outline.body(header) }
    }

    fn statements(&self) -> impl Iterator<Item = (usize, &'a Statement)> + use<'a> {
        let outline = self.outline;
        (self.header..self.body.end).map(move |index| (index, &outline.statements[index]))
    }

    pub fn holds_line(&self, line: u32) -> bool {
        self.outline.at(line).is_some_and(|index| (self.header..self.body.end).contains(&index))
    }

    pub fn assigns(&self, name: &str) -> bool {
        self.statements().any(|(_, statement)| match statement.assignment() {
            Some((target, ..)) => names(target).any(|assigned| assigned == name),
            None => {
                ["for", "with", "except"].contains(&statement.keyword()) && names(&statement.text).any(|n| n == name)
            }
        })
    }

    /// `is_receiving`: the thread is in a wait for something to arrive. `is_direct`: whatever lies between the loop
    /// and that wait only looks.
    pub fn shape(&self, is_receiving: bool, is_direct: bool) -> LoopShape {
        let header = &self.outline.statements[self.header];
        if header.keyword() == "for" && !is_endless_for(header) {
            return LoopShape::Advancing;
        }
        let exits = self.exit_conditions();
        let inputs: HashSet<&str> = exits.iter().flat_map(|text| names(text)).collect();
        let is_counted =
            header.keyword() == "for" && names(&header.text).next().is_some_and(|name| inputs.contains(name));
        if is_counted || exits.iter().any(|text| self.moves_by_itself(text, 0)) {
            return LoopShape::Advancing;
        }
        let changed: Vec<usize> =
            self.statements().filter(|&(at, s)| self.changes(at, s, &inputs)).map(|(at, _)| at).collect();
        let on_every_lap = |&index: &usize| {
            let parent = self.outline.statements[index].parent.unwrap_or(self.header);
            parent == self.header
                || ["except", "finally", "else", "with"].contains(&self.outline.statements[parent].keyword())
        };
        let mentions = |list| self.statements().any(|(_, s)| names(&s.text).any(|name| is_one_of(list, name)));
        if changed.iter().any(on_every_lap) {
            return LoopShape::Advancing;
        } else if is_receiving {
            return LoopShape::Retry;
        } else if is_direct && mentions(SUPERVISES) && !mentions("Popen Process start run") && !self.feeds_others() {
            return LoopShape::Poll;
        } else if !changed.is_empty() || !is_direct || self.feeds_others() {
            return LoopShape::Advancing;
        }
        let is_stop_flag = |text: &&str| STOP_WORDS.iter().any(|word| text.to_lowercase().contains(word));
        let ends_only_when_told = exits.iter().all(is_stop_flag);
        let only_looks =
            only_look(self.outline, self.header + usize::from(header.keyword() == "for")..self.body.end, 0);
        let consumes =
            self.statements().any(|(_, s)| calls_any(&s.text, "recv recv_bytes get_nowait pop popleft readline"));
        match (only_looks, ends_only_when_told) {
            (true, true) if exits.is_empty() => LoopShape::Endless,
            (true, true) => LoopShape::Idle,
            (true, false) => LoopShape::Poll,
            (false, true) if !consumes => LoopShape::Chore,
            (false, _) => LoopShape::Advancing,
        }
    }

    /// Every expression on which leaving the loop depends. Giving up with an exception is no way out.
    fn exit_conditions(&self) -> Vec<&'a str> {
        let header = &self.outline.statements[self.header];
        let mut conditions = Vec::new();
        if header.keyword() == "while" && !["True", "1"].contains(&header.operand()) {
            conditions.push(header.operand());
        }
        let mut taken = HashSet::new();
        loop {
            let inputs: HashSet<&str> = conditions.iter().flat_map(|text| names(text)).collect();
            let matters = |&(index, statement): &(usize, &Statement)| {
                let leaves =
                    ["break", "return"].contains(&statement.keyword()) || calls_any(&statement.text, "exit _exit");
                let sets_input = match statement.assignment() {
                    Some((target, ..)) => names(target).any(|name| inputs.contains(name)),
                    None => self.changes(index, statement, &inputs),
                };
                !taken.contains(&index) && (leaves || sets_input)
            };
            let Some((index, statement)) = self.statements().find(matters) else { return conditions };
            taken.insert(index);
            conditions.extend(statement.assignment().map(|(_, value, _)| value));
            conditions.extend(self.guards(index));
        }
    }

    /// What decides whether a statement runs: the tests around it, and anything before it that can skip it.
    fn guards(&self, index: usize) -> Vec<&'a str> {
        let statements = &self.outline.statements;
        let skips = (self.body.start..index).filter(|&earlier| statements[earlier].keyword() == "continue");
        let mut guards = Vec::new();
        for guarded in skips.chain([index]) {
            for around in self.outline.within(guarded).skip(1).take_while(|&around| around > self.header) {
                match statements[around].keyword() {
                    "if" | "while" => guards.push(statements[around].operand()),
                    "try" => guards.extend(
                        self.outline.body(around).take_while(|&at| at < guarded).map(|at| &*statements[at].text),
                    ),
                    "elif" | "else" | "except" => {
                        let opens = |&at: &usize| {
                            statements[at].parent == statements[around].parent
                                && ["if", "try"].contains(&statements[at].keyword())
                        };
                        let first = (self.body.start..around).rev().find(opens).unwrap_or(around);
                        guards.extend(statements[first..=around].iter().map(|statement| &*statement.text));
                    }
                    _ => {}
                }
            }
        }
        guards
    }

    fn moves_by_itself(&self, text: &str, depth: u32) -> bool {
        // A property is a call without brackets, so every name is looked up.
        let in_own_function = |name| {
            let mut statements = self.outline.definitions(name).flatten();
            statements.any(|index| self.moves_by_itself(&self.outline.statements[index].text, depth + 1))
        };
        calls_any(text, MOVING) || depth < DEEPEST_CALL && names(text).any(in_own_function)
    }

    /// Whether a statement carries one of `inputs` forward from lap to lap.
    fn changes(&self, index: usize, statement: &Statement, inputs: &HashSet<&str>) -> bool {
        let is_input = |text| names(text).any(|name| inputs.contains(name));
        let Some((target, value, updates)) = statement.assignment() else {
            let object = statement.text.split('(').next().unwrap_or_default();
            let mutates =
                calls(&statement.text).next().is_some_and(|call| is_one_of(MUTATES, call) && call != "release");
            return index > self.header && (mutates || statement.keyword() == "del") && is_input(object);
        };
        let later_targets = self.outline.statements[index..self.body.end].iter().filter_map(Statement::assignment);
        let carried: HashSet<&str> = later_targets.flat_map(|(target, ..)| names(target)).collect();
        let takes = calls_any(value, "pop popleft read readline");
        is_input(target) && (updates || takes || names(value).any(|name| carried.contains(name)))
    }

    /// Whether it hands anything to another thread, or changes something that a test elsewhere in the file reads.
    fn feeds_others(&self) -> bool {
        let all = &self.outline.statements;
        let declared: HashSet<&str> = all
            .iter()
            .filter(|s| ["global", "nonlocal"].contains(&s.keyword()))
            .flat_map(|s| names(s.operand()))
            .collect();
        let elsewhere = all[..self.header].iter().chain(&all[self.body.end..]);
        let tests = elsewhere.filter(|s| ["while", "if", "elif"].contains(&s.keyword()) || s.text.contains("wait"));
        let tested: HashSet<&str> = tests.flat_map(|statement| names(&statement.text)).collect();
        self.statements().any(|(_, statement)| {
            let text = &statement.text;
            let changed = match statement.assignment() {
                Some((target, ..)) if target.contains(['.', '[']) || declared.contains(target) => target,
                _ if calls_any(text, MUTATES) => {
                    text.split('(').next().and_then(|call| call.rsplit_once('.')).map_or("", |(object, _)| object)
                }
                _ => "",
            };
            let signals = text.contains(".set()") || text.contains("os.write(") || statement.keyword() == "yield";
            signals || calls_any(text, HANDS_OVER) || names(changed).any(|name| tested.contains(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LoopShape::*;

    /// The shape of the loop around the line marked `#<`.
    fn shape(source: &str) -> LoopShape {
        let outline = Outline::parse(source);
        let line = source.lines().position(|line| line.ends_with("#<")).unwrap() as u32 + 1;
        let index = outline.at(line).unwrap();
        Loop::new(&outline, around(&outline, index).unwrap()).shape(receives(&outline.statements[index]), true)
    }

    fn assert_all(expected: LoopShape, sources: &[&str]) {
        for source in sources {
            assert_eq!(shape(source), expected, "\n{source}");
        }
    }

    #[test]
    fn loops_that_wait_for_someone_else_are_polls() {
        assert_all(
            Poll,
            &[
                "while not flag: pass #<",
                "while marker.exists():\n time.sleep(1) #<\n n += 1\n print(f'{time.time()}', n)",
                "while True:\n if os.path.exists(p):\n  break\n if time.time() > end:\n  raise TimeoutError()\n sleep(1) #<",
                "def ready():\n return state['x'] == 2\nwhile not ready():\n time.sleep(delay) #<\n delay = min(delay * 2, 1)",
                "while True:\n try:\n  os.open(p, os.O_EXCL)\n  return\n except FileExistsError:\n  time.sleep(1) #<",
                "while live:\n for p in list(live):\n  if p.poll() is not None:\n   live.remove(p)\n time.sleep(1) #<",
                "for n in itertools.count():\n if done.is_set():\n  break\n time.sleep(1) #<",
                "while not up:\n time.sleep(1) #<\n if time.time() - last > 5:\n  log.info('waiting')\n  last = time.time()",
            ],
        );
    }

    #[test]
    fn loops_that_can_end_by_themselves_advance() {
        assert_all(
            Advancing,
            &[
                "for i in range(99):\n time.sleep(1) #<",
                "while i < 99:\n time.sleep(1) #<\n i += 1",
                "while time.monotonic() < end: pass #<",
                "while True:\n left = end - time.time()\n if left < 0:\n  break\n time.sleep(1) #<",
                "while work:\n work.pop()\n time.sleep(1) #<",
                "while x != 1:\n x = x // 2 if x % 2 == 0 else 3 * x + 1 #<",
                "while a < 9:\n t = a + b\n a = b\n b = t #<",
                "while solver.step(): pass #<",
                "def ready(self):\n return time.time() > self.at\nwhile not device.ready():\n time.sleep(1) #<",
                "def ready(self):\n self.n += 1\n return self.n > 9\nwhile not device.ready():\n time.sleep(1) #<",
                "while not done:\n time.sleep(1) #<\n n += 1\n if n > 9:\n  done = True",
                "while not stop.is_set():\n time.sleep(1) #<\n n += 1\n if n > 9:\n  stop.set()",
                "while True:\n time.sleep(1) #<\n n += 1\n if n < 9:\n  continue\n break",
                "while True:\n time.sleep(1) #<\n n += 1\n if n < 9:\n  pass\n else:\n  break",
                "while True:\n time.sleep(1) #<\n batches.put(1)",
                "while True:\n time.sleep(1) #<\n shared.value += 1\nwhile shared.value < 9: pass",
                "while chunk := source.read(9):\n time.sleep(1) #<",
                "for n in itertools.count():\n if n > 9:\n  break\n time.sleep(1) #<",
                "while tries < 9:\n try:\n  q.get(timeout=1) #<\n except Empty:\n  tries += 1",
            ],
        );
    }

    #[test]
    fn housekeeping_and_retries_are_recognised() {
        assert_all(Endless, &["while True:\n time.sleep(9) #<"]);
        assert_all(Idle, &["while not stop.wait(1): #<\n print('alive')"]);
        assert_all(Chore, &["while True:\n time.sleep(1) #<\n json.dump(stats(), file)\n self.beats += 1"]);
        assert_all(Retry, &["while got < n:\n try:\n  use(q.get(timeout=1)) #<\n  got += 1\n except Empty:\n  pass"]);
    }
}
