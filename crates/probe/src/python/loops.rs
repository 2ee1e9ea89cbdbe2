//! Reads a Python loop to see whether it can end by itself.
//!
//! From outside, a loop that polls a flag and one that paces its work look the same. Their source does not.

use super::effects::*;
use super::outline::{Outline, Statement, calls, names};
use hangdog_model::{LoopShape, SHORT_TIMEOUT_SECONDS};
use std::collections::HashSet;
use std::ops::Range;

/// A limit on attempts up to this may be reached soon. A higher one is a way of giving up.
const FEW_ATTEMPTS: f64 = 1000.0;

/// What the stack says of a loop.
pub struct Circumstances<'a> {
    /// The thread is waiting for something to arrive.
    pub is_receiving: bool,
    /// Whatever lies between the loop and that wait only looks.
    pub is_direct: bool,
    pub is_users: bool,
    /// The numbers that the loop's function was called with.
    pub arguments: &'a dyn Fn(&str) -> Option<f64>,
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

    pub fn shape(&self, around: &Circumstances) -> LoopShape {
        let header = &self.outline.statements[self.header];
        if header.keyword() == "for" && !is_endless_for(header) {
            return LoopShape::Advancing;
        }
        let exits = self.exit_conditions(around);
        let inputs: HashSet<&str> = exits.iter().flat_map(|text| names(text)).collect();
        let changed: Vec<usize> =
            self.statements().filter(|&(at, s)| self.changes(at, s, &inputs)).map(|(at, _)| at).collect();
        let idle_lap = self.idle_lap();
        let is_counted =
            header.keyword() == "for" && names(&header.text).next().is_some_and(|name| inputs.contains(name));
        if around.is_receiving
            && !around.is_users
            && !self.moves_by_itself(header.operand(), 0)
            && self.retries_unconditionally()
        {
            return LoopShape::Retry;
        }
        let mentions = |list| self.statements().any(|(_, s)| names(&s.text).any(|name| is_one_of(list, name)));
        let grows_what_it_measures = mentions("write open file")
            && exits.iter().any(|text| calls_any(text, "getsize stat listdir glob iterdir"));
        if is_counted
            || grows_what_it_measures
            || exits.iter().any(|text| self.moves_by_itself(text, 0))
            || changed.iter().any(|index| idle_lap.contains(index))
        {
            return LoopShape::Advancing;
        }
        let does_nothing =
            |&index: &usize| receives(&self.outline.statements[index]) || only_look(self.outline, index..index + 1, 0);
        if around.is_receiving {
            let retries = !idle_lap.iter().any(|&index| self.ends_on_timeout(index))
                && (!around.is_users || idle_lap.iter().all(does_nothing));
            return if retries { LoopShape::Retry } else { LoopShape::Advancing };
        } else if !around.is_direct || self.feeds_others() {
            return LoopShape::Advancing;
        } else if mentions(SUPERVISES) && idle_lap.iter().all(does_nothing) && !mentions("Popen Process start run") {
            return LoopShape::Poll;
        } else if !changed.is_empty() || self.statements().any(|(_, statement)| takes_item(statement)) {
            return LoopShape::Advancing;
        }
        let has_stop_flag = exits.iter().all(|text| STOP_WORDS.iter().any(|word| text.to_lowercase().contains(word)));
        match only_look(self.outline, self.header + usize::from(header.keyword() == "for")..self.body.end, 0) {
            true if exits.is_empty() => LoopShape::Endless,
            true if has_stop_flag => LoopShape::Idle,
            true => LoopShape::Poll,
            false if has_stop_flag || exits.iter().all(|text| self.is_others_event(text)) => LoopShape::Chore,
            false => LoopShape::Advancing,
        }
    }

    /// Whether the loop begins with a `try` whose only answer to an error is to go round again.
    fn retries_unconditionally(&self) -> bool {
        let keywords = self.idle_lap().into_iter().map(|index| self.outline.statements[index].keyword());
        keywords.eq(["try", "except", "while"])
            && self.statements().any(|(_, statement)| statement.keyword() == "continue")
    }

    /// Whether a statement of the idle lap leaves the loop, or lets the error of a timeout do so.
    fn ends_on_timeout(&self, index: usize) -> bool {
        let statements = &self.outline.statements;
        let is_suppressed = self.outline.within(index).any(|around| calls_any(&statements[around].text, "suppress"));
        let leaves = ["break", "return", "raise"].contains(&statements[index].keyword());
        !is_suppressed
            && (leaves || calls_any(&statements[index].text, "result accept") || takes_item(&statements[index]))
    }

    /// An event that the loop only ever looks at can be set by nobody but another thread.
    fn is_others_event(&self, text: &str) -> bool {
        let only_asks = calls(text).next().is_some() && calls(text).all(|call| ["wait", "is_set"].contains(&call));
        let mentions = self.statements().filter(|(_, s)| names(&s.text).any(|name| names(text).next() == Some(name)));
        only_asks && mentions.count() == 1
    }

    /// The statements of a lap on which nothing has arrived: not those after a `continue`, nor those that a `try`
    /// guards, or any test other than one for an empty result.
    fn idle_lap(&self) -> Vec<usize> {
        let statements = &self.outline.statements;
        let received = self.statements().filter(|(_, s)| receives(s)).filter_map(|(_, s)| s.assignment());
        let results: HashSet<&str> = received.flat_map(|(target, ..)| names(target)).collect();
        let is_skipped = |around: usize| {
            let test = statements[around].operand();
            let is_about_result = receives(&statements[around]) || names(test).any(|name| results.contains(name));
            let is_negative = is_about_result && (test.starts_with("not ") || test.ends_with(" is None"));
            statements[around].keyword() == "try"
                || ["if", "elif"].contains(&statements[around].keyword()) && !is_negative
        };
        let runs = |&index: &usize| {
            !self.outline.within(index).skip(1).take_while(|&around| around > self.header).any(is_skipped)
        };
        let lap = self.body.clone().filter(runs).take_while(|&index| statements[index].keyword() != "continue");
        lap.chain([self.header].into_iter().filter(|_| statements[self.header].keyword() == "while")).collect()
    }

    /// Whether a statement raises an error or kills a child on a condition that may be met soon.
    fn gives_up_soon(&self, index: usize, around: &Circumstances) -> bool {
        let statement = &self.outline.statements[index];
        if !["raise", "assert"].contains(&statement.keyword())
            && !calls_any(&statement.text, "terminate kill send_signal fail")
        {
            return false;
        }
        let mut tests = self.guards(index);
        tests.extend((statement.keyword() == "assert").then(|| statement.operand()));
        let test = tests.join(" ");
        let reads_clock = self.moves_by_itself(&test, 0)
            || self
                .statements()
                .filter_map(|(_, s)| s.assignment())
                .any(|(target, value, _)| calls_any(value, MOVING) && names(&test).any(|name| name == target));
        let limit = largest_constant(self.outline, self.outline.function_of(index), &test, around.arguments, 0);
        limit <= if reads_clock { SHORT_TIMEOUT_SECONDS } else { FEW_ATTEMPTS }
    }

    /// Every expression on which leaving the loop depends.
    fn exit_conditions(&self, around: &Circumstances) -> Vec<&'a str> {
        let header = &self.outline.statements[self.header];
        let mut conditions = Vec::new();
        if header.keyword() == "while" && !["True", "1"].contains(&header.operand()) {
            conditions.push(header.operand());
        }
        let mut taken = HashSet::new();
        loop {
            let inputs: HashSet<&str> = conditions.iter().flat_map(|text| names(text)).collect();
            let matters = |&(index, statement): &(usize, &Statement)| {
                let leaves = ["break", "return"].contains(&statement.keyword())
                    || calls_any(&statement.text, "exit _exit")
                    || around.is_users && self.gives_up_soon(index, around);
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
            conditions.extend((statement.keyword() == "assert").then(|| statement.operand()));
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
        let takes = calls_any(value, "pop popleft read readline") && !has_just_opened(self.outline, index);
        let follows_own_state = || {
            self.guards(index).iter().any(|guard| {
                !guard.contains('(')
                    && names(guard).any(|name| carried.contains(name))
                    && names(guard).any(|name| names(target).any(|own| own == name))
            })
        };
        is_input(target) && (updates || takes || follows_own_state() || names(value).any(|name| carried.contains(name)))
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
        let called = self
            .statements()
            .flat_map(|(_, s)| calls(&s.text))
            .flat_map(|name| self.outline.definitions(name).flatten());
        (self.header..self.body.end).chain(called).any(|index| {
            let statement = &all[index];
            let text = &statement.text;
            let changed = match statement.assignment() {
                Some((target, ..)) if target.contains(['.', '[']) || declared.contains(target) => target,
                _ if statement.keyword() == "del" => statement.operand(),
                _ if calls_any(text, MUTATES) => {
                    text.split('(').next().and_then(|call| call.rsplit_once('.')).map_or("", |(object, _)| object)
                }
                _ => "",
            };
            let gives_permit =
                text.contains(".release(") && !self.statements().any(|(_, s)| calls_any(&s.text, "acquire"));
            let signals =
                gives_permit || text.contains(".set()") || text.contains("os.write(") || statement.keyword() == "yield";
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
        let is_receiving = receives(&outline.statements[index]);
        let arguments = |name: &str| (name == "timeout").then_some(600.0);
        let circumstances = Circumstances { is_receiving, is_direct: true, is_users: true, arguments: &arguments };
        Loop::new(&outline, around(&outline, index).unwrap()).shape(&circumstances)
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
                "n, end = 0, time() + 1800\nwhile not up:\n n += 1\n if time() > end:\n  raise Error(n)\n sleep(1) #<",
                "while json.load(open(p))[k] != 1: sleep(1) #<",
                "LIMIT = 30 * 60\nwhile not up:\n sleep(1) #<\n assert time.time() - began < LIMIT",
                "while marker.exists():\n time.sleep(1) #<\n n += 1\n print(f'{time.time()}', n)",
                "end = time.time() + timeout\nwhile True:\n if os.path.exists(p):\n  break\n if time.time() > end:\n  raise TimeoutError()\n sleep(1) #<",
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
                "while True:\n ready = select(fds, 8) #<\n if not ready:\n  break",
                "with open(p) as f:\n while f.read(9): sleep(1) #<",
                "while True:\n try:\n  q.get(timeout=8) #<\n except Empty:\n  break",
                "while True:\n use(q.get(timeout=8)) #<",
                "while True:\n time.sleep(4) #<\n permits.release()",
                "while True:\n item = q.get()\n time.sleep(1) #<\n use(item)",
                "while not q.empty():\n print(q.get())\n time.sleep(1) #<",
                "while tokens.acquire(blocking=False):\n time.sleep(1) #<",
                "while os.path.getsize(p) < 99:\n out.write(b)\n time.sleep(1) #<",
                "while p.poll() is None:\n if time.time() - began > 8:\n  p.terminate()\n time.sleep(1) #<",
                "end = time.time() + 8\nwhile not up:\n time.sleep(1) #<\n if time.time() > end:\n  raise TimeoutError",
                "while state != 3:\n time.sleep(1) #<\n if state == 1:\n  state = 2\n elif state == 2:\n  state = 3",
                "while not self.finished:\n select.select(fds, [], [], 1) #<\n self.tick()",
                "while True:\n time.sleep(1) #<\n os.unlink(files[n])",
                "def ready(self):\n return time.time() > self.at\nwhile not device.ready():\n time.sleep(1) #<",
                "def ready(self):\n self.n += 1\n return self.n > 9\nwhile not device.ready():\n time.sleep(1) #<",
                "while not done:\n time.sleep(1) #<\n n += 1\n if n > 9:\n  done = True",
                "while not stop.is_set():\n time.sleep(1) #<\n n += 1\n if n > 9:\n  stop.set()",
                "while True:\n time.sleep(1) #<\n n += 1\n if n < 9:\n  continue\n break",
                "while True:\n time.sleep(1) #<\n n += 1\n if n < 9:\n  pass\n else:\n  break",
                "while True:\n time.sleep(1) #<\n batches.put(1)",
                "def emit():\n batches.put(1)\nwhile True:\n time.sleep(1) #<\n emit()",
                "while not done.wait(1): #<\n advance(done)",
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
        assert_all(
            Chore,
            &[
                "while not done.wait(1): #<\n dump_statistics()",
                "while True:\n time.sleep(1) #<\n json.dump(stats(), file)\n self.beats += 1",
            ],
        );
        assert_all(
            Retry,
            &[
                "while 1:\n if not nodes:\n  stop()\n  raise Error()\n try:\n  x = q.get(timeout=2) #<\n  break\n except Empty:\n  continue",
                "while got < n:\n try:\n  use(q.get(timeout=1)) #<\n  got += 1\n except Empty:\n  pass",
            ],
        );
    }
}
