use super::*;

fn parse(source: &str) -> Syntax {
    Syntax::parse(source.into()).unwrap()
}

/// The loop around the line marked `#<`.
fn open_loop(source: &str) -> Option<OpenLoop> {
    let line = source.lines().position(|line| line.ends_with("#<")).unwrap();
    parse(source).open_loop(line as u32 + 1, false, false)
}

/// Whether neither the variable `n` nor `time.time` is among what the loop is watched by.
fn is_excused(source: &str) -> bool {
    let paths = open_loop(source).unwrap().uses.paths;
    !paths.iter().any(|path| ["n", "time.time"].contains(&path.join(".").as_str()))
}

#[test]
fn only_a_loop_that_its_header_does_not_end_is_watched() {
    assert!(open_loop("while a:\n for b in c:\n  pause() #<").is_some_and(|it| it.lines == (1..=3) && !it.is_endless));
    assert!(open_loop("while True:\n pause() #<").is_some_and(|it| it.is_endless));
    for source in [
        "for b in c:\n pause() #<",
        "while a:\n def f():\n  pause() #<",
        "def f():\n while a:\n  yield #<",
        "try:\n while a: #<\n  f()\nexcept OSError: pass",
    ] {
        assert!(open_loop(source).is_none(), "{source}");
    }
}

#[test]
fn a_count_or_a_time_that_is_only_printed_is_excused() {
    for body in [
        "n += 1",
        "n += 1\n print(f'{n} tries in {time.time() - began:.1f} s', file=sys.stderr)",
        "n = time.time() - began\n log.info('%d s' % n)",
        "n += 1\n if n % 10 == 0:\n  print('waiting')",
        "if time.time() - n > 5:\n  log.warning('waiting')\n  n = time.time()",
        "if time.time() > end:\n  clean_up()\n  raise TimeoutError(n)",
        "n += 1\n assert n < 9999",
    ] {
        assert!(is_excused(&format!("while not up: #<\n {body}")), "{body}");
    }
}

#[test]
fn any_other_use_of_one_is_watched() {
    for body in [
        "n += 1\n print(rows[n])",
        "n += 1\n print(100 / n)",
        "n += 1\n print(step(n))",
        "n += 1\n match n:\n  case 9: break",
        "n += 1\n m = n * 2\n if m > 9: break",
        "n += 1\n if n == 9: print(go())",
        "n += 1\n if n == 9: print('go', file=pipe)",
        "n += 1\nup = lambda: n > 9",
        "if time.time() > end: up = True",
        "if time.time() > end: raise StopIteration",
        "if time.time() > end: sys.exit(0)",
        "print(time.time() > end and stop())",
        "try:\n  assert time.time() < end\n except AssertionError: break",
        "sleep(end - time.time())",
    ] {
        assert!(!is_excused(&format!("while not up: #<\n {body}")), "{body}");
    }
    assert!(!is_excused("try:\n while 1: #<\n  assert time.time() < end\nexcept: pass"));
    assert!(!is_excused("def f():\n global n\n while 1: #<\n  n += 1"));
}

#[test]
fn a_deadline_is_worked_out_from_the_values_that_are_seen() {
    struct Seen;
    impl Scope for Seen {
        fn value(&self, path: &[&str]) -> Option<Value> {
            Some(if path == ["limit"] { Value::None } else { Value::Number(1000.0) })
        }

        fn time(&self, _: &[&str], seconds: f64) -> Option<f64> {
            Some(1000.0 + seconds)
        }
    }
    let is_far = |body: &str| {
        open_loop(&format!("while 1: #<\n {body}: raise OSError")).unwrap().uses.give_ups.are_beyond(&Seen, 60.0, 600.0)
    };
    assert!(is_far("spent = time.time() - began\n if spent > 30 * 60") && is_far("n += 1\n if n > 2000"));
    assert!(is_far("if limit is not None and time.time() > limit"));
    assert!(!is_far("if (time.time() - began) * 1000 > 11000") && !is_far("n += 1\n if n > 1500"));
    assert!(!is_far("for row in rows:\n  n += 1\n if n > 2000"));
    assert!(!is_far("n += 1\n if n == 1100") && !is_far("n += 1\n if n % 9 > 7"));
}

#[test]
fn a_routine_has_no_branch_but_on_a_flag_or_to_print() {
    let flags = |source: &str| Some(open_loop(source)?.routine?.flags.len());
    assert_eq!(flags("while not stop.wait(1): #<\n n += 1\n if n % 9 == 0: print(n)"), Some(0));
    assert_eq!(flags("while True: #<\n if self.is_done: break\n beat()"), Some(1));
    for body in ["if n == 9: break", "if late(): go()", "go = next(steps)", "try: f()\n except OSError: return"] {
        assert_eq!(flags(&format!("while go: #<\n {body}")), None, "{body}");
    }
}

#[test]
fn a_function_is_found_by_its_first_line() {
    let syntax = parse("@cache\ndef f(a):\n return a.b + g().c\nh = lambda: d");
    let uses = syntax.function(1, &"f".into()).unwrap();
    assert_eq!(format!("{:?} {:?}", uses.paths, uses.attributes), r#"{["a", "b"], ["g"]} {"c"}"#);
    assert_eq!(syntax.function(4, &"<lambda>".into()).unwrap().paths.len(), 1);
    assert!(syntax.function(2, &"f".into()).is_none() && Syntax::parse("while".into()).is_none());
}

#[test]
fn both_ways_of_taking_a_lock_are_seen() {
    let syntax =
        parse("def f():\n a.acquire()\n b.acquire()\n b.release()\n with open(p) as f, self.c:\n  d.acquire()\n");
    assert_eq!(syntax.lock_wanted(6).as_deref(), Some("d"));
    assert_eq!(syntax.locks_held(6), ["self.c", "a", "d"]);
    assert_eq!(syntax.lock_wanted(4), None);
}
