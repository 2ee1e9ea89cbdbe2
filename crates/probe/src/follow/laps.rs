//! Tells a loop that waits from one that works, by the values that its branches test.
//!
//! A loop that can end by itself tests something that changes: a counter, a pointer, the clock. One that tests the
//! same values lap after lap, and still does a second later, can be ended only by someone else.

use hangdog_model::Trace;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::Instant;

/// No polling loop is longer, its calls to print and sleep aside.
const LONGEST_LAP_STEPS: usize = 1500;
const ENOUGH_PAUSES: u32 = 12;
/// A loop has spun when this many laps were alike. One of few steps must also have made so many decisions.
const REPEATED_LAPS: usize = 3;
const FEWEST_REPEATED_DECISIONS: usize = 12;
/// A lap that was entered halfway, the repeated ones, and one more until the last decision is known to have led somewhere.
const MOST_SPINNING_STEPS: usize = (REPEATED_LAPS + 2) * LONGEST_LAP_STEPS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Straight,
    Branch,
    /// Uses the flags without branching.
    Select,
    /// A call or an unconditional jump.
    Jump,
}

#[derive(Default)]
pub struct Step {
    pub pc: u64,
    pub sp: u64,
    pub flow: Flow,
    /// It goes to an address that it reads from a register or from memory.
    pub is_indirect: bool,
    pub registers: [u64; 16],
    pub written_registers: u16,
    /// A digest of the operands, where the instruction sets the flags.
    pub flag_inputs: Option<u64>,
    pub addresses: Vec<u64>,
    pub stores: Vec<Range<u64>>,
    pub loads_beyond_stack: bool,
    pub loads_shared: bool,
    pub stores_shared: bool,
    pub computes: bool,
    pub computes_floats: bool,
    pub pauses: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Decision {
    pc: u64,
    tested: u64,
    flow: Flow,
    /// The next instruction, which says which way a branch went.
    led_to: u64,
    on_memory: bool,
    on_shared: bool,
}

#[derive(Default)]
struct Site {
    tested: BTreeSet<u64>,
    led_to: BTreeSet<u64>,
    on_memory: bool,
    on_shared: bool,
}

/// The outermost frame that the loop reached, which holds the state of whatever encloses the loop.
#[derive(Default)]
struct Outermost {
    sp: u64,
    registers: [u64; 16],
    changing_registers: u16,
    stack: Vec<u8>,
}

/// A short stretch of one thread's instructions.
#[derive(Default)]
pub struct Burst {
    decisions: Vec<Decision>,
    stores: BTreeSet<u64>,
    outermost: Outermost,
    flag_inputs: u64,
    /// What has been touched since the last decision: a scan of equal values still moves.
    trail: (u64, bool, bool),
    steps_in_lap: usize,
    computes: bool,
    computes_floats: bool,
    stores_shared: bool,
    pub pauses: u32,
    pub sleeps: u32,
    pub reads_clock: bool,
    /// It writes a log, in which the time may only be a stamp.
    pub prints: bool,
    /// It waits for a lock or a descriptor, for which the time may only set a deadline.
    pub awaits_something: bool,
    pub ended: Option<Instant>,
}

impl Burst {
    pub fn push(&mut self, step: Step) {
        if let Some(last) = self.decisions.last_mut().filter(|last| last.led_to == 0) {
            last.led_to = step.pc;
        }
        self.steps_in_lap += 1;
        self.computes |= step.computes;
        self.computes_floats |= step.computes_floats;
        self.stores_shared |= step.stores_shared;
        self.pauses += u32::from(step.pauses);
        step.stores.iter().for_each(|range| self.allow_stores(range.clone()));
        let (touched, on_memory, on_shared) = self.trail;
        let touched = if step.addresses.is_empty() { touched } else { crate::digest((touched, &step.addresses)) };
        self.trail = (touched, on_memory || step.loads_beyond_stack, on_shared || step.loads_shared);
        if step.flow != Flow::Straight {
            let (touched, on_memory, on_shared) = match step.flow {
                Flow::Jump => (if step.is_indirect { touched } else { 0 }, false, false),
                _ => std::mem::take(&mut self.trail),
            };
            let tested = if step.flow == Flow::Jump { touched } else { crate::digest((self.flag_inputs, touched)) };
            self.decisions.push(Decision { pc: step.pc, tested, flow: step.flow, led_to: 0, on_memory, on_shared });
        }
        self.flag_inputs = step.flag_inputs.unwrap_or(self.flag_inputs);

        if step.sp > self.outermost.sp {
            self.outermost = Outermost { sp: step.sp, registers: step.registers, ..Outermost::default() };
        }
        if step.sp == self.outermost.sp {
            let differs = |&index: &usize| step.registers[index] != self.outermost.registers[index];
            let differing: u16 = (0..16).filter(differs).map(|index| 1 << index).sum();
            self.outermost.changing_registers |= differing | step.written_registers;
        }
    }

    /// A call whose inside is not looked at has returned.
    pub fn skipped_call(&mut self, kept_registers: u16) {
        self.trail = Default::default();
        self.outermost.changing_registers |= !kept_registers;
    }

    /// Forgets the call that has just been made, as one that a loop may make on some laps only.
    pub fn forget_call(&mut self) {
        for _ in 0..3 {
            self.decisions.pop_if(|last| last.flow == Flow::Jump);
        }
    }

    pub fn slept(&mut self) {
        self.sleeps += 1;
        self.steps_in_lap = 0;
    }

    pub fn is_too_long(&self) -> bool {
        // Arithmetic that has not paused for a whole lap is work, so there is no use in seeing it repeat.
        let may_spin = self.sleeps == 0 && (self.pauses > 0 || !self.computes);
        self.steps_in_lap > if may_spin { MOST_SPINNING_STEPS } else { LONGEST_LAP_STEPS }
    }

    /// Whether a loop that never sleeps has been seen enough.
    pub fn has_spun(&mut self) -> bool {
        let settled = &self.decisions[..self.decisions.len().saturating_sub(1)];
        let fewest = if self.steps_in_lap > LONGEST_LAP_STEPS { 0 } else { FEWEST_REPEATED_DECISIONS };
        let repeats = |period: usize| {
            let length = (REPEATED_LAPS * period).max(fewest);
            let tail = &settled[settled.len().checked_sub(length)?..];
            (tail[period..] == tail[..length - period]).then_some(length)
        };
        match (1..=settled.len() / REPEATED_LAPS).find_map(repeats) {
            // Only from where it began to repeat: the first lap was entered halfway.
            Some(length) => self.decisions = settled[settled.len() - length..].to_vec(),
            None if self.pauses >= ENOUGH_PAUSES => self.decisions = settled[settled.len() / 3..].to_vec(),
            None => return false,
        }
        true
    }

    pub fn finish(&mut self, read_stack: impl FnOnce(u64) -> Vec<u8>) {
        self.outermost.stack = read_stack(self.outermost.sp);
        self.ended = Some(Instant::now());
    }

    fn sites(&self) -> HashMap<u64, Site> {
        let mut sites: HashMap<u64, Site> = HashMap::new();
        for decision in &self.decisions {
            let site = sites.entry(decision.pc).or_default();
            site.tested.insert(decision.tested);
            site.led_to.extend((decision.flow == Flow::Branch && decision.led_to != 0).then_some(decision.led_to));
            site.on_memory |= decision.on_memory;
            site.on_shared |= decision.on_shared;
        }
        sites
    }

    /// Whether what the loop itself leaves alone has stayed the same: if not, the thread has been out of the loop.
    fn has_same_surroundings(&self, later: &Burst) -> bool {
        let (before, after) = (&self.outermost, &later.outermost);
        let changing = before.changing_registers | after.changing_registers;
        let is_own =
            |index: usize| [self, later].iter().any(|burst| burst.stores.contains(&(before.sp / 4 + index as u64)));
        let mut words = before.stack.chunks(4).zip(after.stack.chunks(4)).enumerate();
        before.sp == after.sp
            && (0..16).all(|index| changing >> index & 1 == 1 || before.registers[index] == after.registers[index])
            && words.all(|(index, (old, new))| old == new || is_own(index))
    }

    /// Counts a range as written by the loop itself.
    pub fn allow_stores(&mut self, range: Range<u64>) {
        self.stores.extend(range.start / 4..range.end.div_ceil(4));
    }

    pub fn compare(&self, later: &Burst) -> Trace {
        let (before, after) = (self.sites(), later.sites());
        let is_steady = |pc: &u64| before.get(pc).zip(after.get(pc)).is_some_and(|(old, new)| old.tested == new.tested);
        // A branch that the loop has survived both ways, such as "log on every tenth lap", is not its exit.
        let is_no_exit = |pc: &u64| {
            let ways: BTreeSet<u64> = [&before, &after]
                .iter()
                .filter_map(|sites| sites.get(pc))
                .flat_map(|site| site.led_to.clone())
                .collect();
            self.sleeps > 0 && later.sleeps > 0 && ways.len() > 1
        };
        let flags: Vec<&Site> =
            after.iter().filter(|(pc, site)| site.on_memory && is_steady(pc)).map(|(_, site)| site).collect();
        let on_shared = flags.iter().any(|site| site.on_shared);
        let is_polite_spin = self.pauses.min(later.pauses) >= ENOUGH_PAUSES
            && if later.reads_clock { on_shared } else { !flags.is_empty() };
        // A float can creep towards the loop's end while what is tested of it, such as its whole part, stays the same.
        let does_work =
            later.sleeps == 0 && later.pauses == 0 && later.computes || later.computes_floats && !later.reads_clock;
        // A coarse reading of the clock stays the same for long, and may be all that the loop tests.
        let may_await_a_time = later.reads_clock && !later.prints && !later.awaits_something;
        // What it leaves for another process between its sleeps is as good as a message.
        let tells_others = later.sleeps > 0 && later.stores_shared;
        let repeats = !does_work
            && !tells_others
            && !may_await_a_time
            && before.keys().chain(after.keys()).all(|pc| is_steady(pc) || is_no_exit(pc));
        match (repeats || is_polite_spin) && self.has_same_surroundings(later) {
            true if on_shared => Trace::RepeatsOnShared,
            true => Trace::Repeats,
            false => Trace::Advances,
        }
    }
}
