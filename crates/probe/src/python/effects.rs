//! What a Python statement does, going by the names that it calls.
//!
//! Whatever is not recognised here counts as work, so a gap in these lists misses a hang and does not invent one.

use super::outline::{Outline, Statement, calls, names};
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// Calls that answer differently each time by their nature.
pub const MOVING: &str = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time thread_time \
    clock_gettime now utcnow Wtime default_timer next random randint randrange uniform choice urandom times";
/// Calls that only look, pause or tell.
const HARMLESS: &str = "sleep wait sched_yield print debug info warning warn error log flush write strftime format \
    ctime isoformat len any all min max sum abs int float str bool list set sorted round repr isinstance getattr \
    hasattr enumerate zip open close strip split join startswith endswith get items keys values Path exists lexists \
    isfile isdir access stat getsize getmtime listdir glob iterdir read_text read_bytes poll empty full qsize done \
    ready locked acquire release flock lockf trylock query check Test test Testall Iprobe iprobe Get_status kill \
    waitpid active_count active_children getpid get_rank get_lock unpack unpack_from from_bytes item connect \
    connect_ex create_connection socket getLogger gethostname current_thread get_ident basename dirname abspath dumps \
    upper lower suppress";
pub const HANDS_OVER: &str = "put put_nowait send sendall sendto send_bytes notify notify_all set_result submit \
    call_soon_threadsafe Send Isend isend kill task_done unlink rename rmdir mkdir makedirs move";
const RECEIVES: &str = "get get_nowait recv recv_bytes recvfrom accept select poll acquire result join readline";
pub const MUTATES: &str = "append appendleft add extend update insert pop popleft remove discard clear set release";
pub const SUPERVISES: &str = "poll is_alive exitcode returncode waitpid";
pub const STOP_WORDS: [&str; 7] = ["stop", "shutdown", "running", "closed", "killed", "quit", "cancel"];
pub const DEEPEST_CALL: u32 = 2;

pub fn is_one_of(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn calls_any(text: &str, list: &str) -> bool {
    calls(text).any(|call| is_one_of(list, call))
}

/// Whether a statement waits for something to arrive, as opposed to waiting for time to pass.
pub fn receives(statement: &Statement) -> bool {
    calls_any(&statement.text, RECEIVES) && !calls_any(&statement.text, "sleep")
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
            let rereads = ["read", "load", "loads"].contains(&call) && has_just_opened(outline, index);
            let is_clock = is_one_of(MOVING, call) && call != "next";
            is_question || rereads || is_error || is_clock || is_one_of(HARMLESS, call)
        };
        let stores = statement.assignment().is_some_and(|(target, ..)| target.contains(['.', '[']));
        let keeps_state = depth > 0 && (stores || ["global", "nonlocal", "while"].contains(&statement.keyword()));
        let is_paced = statement.keyword() == "for" && calls_any(&statement.text, "range");
        !keeps_state
            && !is_paced
            && !takes_item(statement)
            && statement.keyword() != "yield"
            && calls(&statement.text).all(is_harmless)
    })
}

/// Whether a statement reads a file afresh, as opposed to reading on in one.
pub fn has_just_opened(outline: &Outline, index: usize) -> bool {
    let is_loop = |at: &usize| outline.statements[*at].keyword() == "while";
    let outermost = outline.within_function(index).find(is_loop).unwrap_or(0);
    outline
        .within_function(index)
        .take_while(|&at| at >= outermost)
        .any(|at| calls_any(&outline.statements[at].text, "open"))
}

/// Whether a statement uses something up: an item of a queue, or a permit that the loop goes on for as long as it gets.
pub fn takes_item(statement: &Statement) -> bool {
    // A dictionary's `get` is given a key.
    static FROM_QUEUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\.get\(\s*(\)|timeout|block|True|False)").expect("a valid pattern"));
    let takes_permits = statement.keyword() == "while"
        && calls_any(&statement.text, "acquire")
        && !statement.operand().starts_with("not ");
    takes_permits
        || FROM_QUEUE.is_match(&statement.text)
        || calls_any(&statement.text, "recv recv_bytes get_nowait pop popleft readline")
}

/// The largest constant that `text` is made from, following names to where the function or the module sets them.
/// `arguments` gives the values that the function was called with.
pub fn largest_constant(
    outline: &Outline,
    function: Option<usize>,
    text: &str,
    arguments: &dyn Fn(&str) -> Option<f64>,
    depth: u32,
) -> f64 {
    static PRODUCT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b\d[\d_.e]*(\s*\*\s*\d[\d_.e]*)*").expect("a valid pattern"));
    let product = |found: regex::Match| {
        found.as_str().split('*').flat_map(|factor| factor.trim().replace('_', "").parse::<f64>()).product()
    };
    let of_name = |name: &str| {
        let in_scope =
            (0..outline.statements.len()).filter(|&index| [None, function].contains(&outline.function_of(index)));
        let values = in_scope
            .filter_map(|index| outline.statements[index].assignment())
            .filter(|(target, ..)| target.split(',').any(|one| one.trim() == name));
        let assigned = values.map(|(_, value, _)| largest_constant(outline, function, value, arguments, depth + 1));
        arguments(name).unwrap_or_else(|| assigned.fold(0.0, f64::max))
    };
    let named = names(text).filter(|_| depth <= DEEPEST_CALL).map(of_name);
    PRODUCT.find_iter(text).map(product).chain(named).fold(0.0, f64::max)
}
