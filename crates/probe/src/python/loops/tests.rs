use super::*;
use LoopShape::*;

/// The shape of the loop around the line marked `#<`. The last statement stands for the call that led to it.
fn shape(source: &str) -> LoopShape {
    let outline = Outline::parse(source);
    let line = source.lines().position(|line| line.ends_with("#<")).unwrap() as u32 + 1;
    let index = outline.at(line).unwrap();
    let is_receiving = receives(&outline.statements[index]);
    let arguments = |name: &str| (name == "timeout").then_some(600.0);
    let trusts_callbacks = passes_only_looks(&outline, outline.statements.last().unwrap());
    let circumstances =
        Circumstances { is_receiving, is_direct: true, is_users: true, trusts_callbacks, arguments: &arguments };
    Loop::new(&outline, around(&outline, index).unwrap(), circumstances).shape()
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
            "class Data:\n def __getitem__(self, n): return random()\ndata = Data()\nwhile not flags[0]: sleep(1) #<",
            "class A:\n def __init__(self): self.at = time()\n def __len__(self): return self.n\na = A()\nwhile a: sleep(1) #<",
            "def until(holds):\n while not holds(): sleep(1) #<\nuntil(lambda: os.path.exists(p))",
            "ready = lambda: os.path.exists(p)\nwhile not ready(): sleep(1) #<",
            "print = partial(print, flush=True)\nwhile not up:\n print(n)\n sleep(1) #<",
            "done = 0\nwhile not future.done(): sleep(1) #<",
            "while not up:\n if time.time() - began > 600:\n  sys.exit('gave up')\n sleep(1) #<",
            "while not up:\n if time.time() - began > 5:\n  log.warning(f'{elapsed(began)} s')\n sleep(1) #<",
            "while open(p).read() != 'go':\n print('.', file=sys.stderr)\n sleep(1) #<",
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
            "def until(check):\n while not check(): sleep(1) #<\nuntil(lambda: time.time() > end)",
            "@property\ndef over(self):\n self.n -= 1\nwhile not countdown.over: sleep(1) #<",
            "def a(): return time()\ndef b(): return a()\ndef c(): return b()\ndef is_up(): return c()\nwhile not is_up(): sleep(1) #<",
            "def check():\n if time() > end: raise Over\nwhile True:\n check()\n sleep(1) #<",
            "while len(d) < 9:\n d[len(d)] = 1\n sleep(1) #<",
            "while not done:\n for row in rows:\n  sleep(1) #<\n done = True",
            "while exists(f'part-{n}'):\n sleep(1) #<\n n += 1",
            "while len(p.read_text()) < 9:\n out.write(b)\n sleep(1) #<",
            "while True:\n sleep(1) #<\n if time() - began > 900:\n  raise SystemExit",
            "while p.poll() is None:\n p.stdin.write(b)\n sleep(1) #<",
            "while p.poll() is None:\n sleep(1) #<\n if time() - began > 8:\n  line.close()",
            "while not self.stop.wait(1): #<\n self.function()",
            "while not stop.wait(1): #<\n for job in jobs: job()",
            "def end(self): self.running = False\ndef step(self): self.end()\nwhile self.running:\n self.step()\n sleep(1) #<",
            "while True:\n print(next(rows))\n sleep(1) #<",
            "while True:\n sleep(1) #<\n n += 1\n if n == 9:\n  marker.touch()",
            "while True:\n sleep(1) #<\n n += 1\n open(f'{n}', 'w')\nwhile len(listdir()) < 9: pass",
            "while True:\n heard = select(fds, 8) #<\n if len(heard) == 0:\n  break",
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
            "while not stop.wait(1): #<\n heappush(heap, 1)\nwhile len(heap) < 9: pass",
            "while not stop.wait(1): #<\n db.execute(insert)\nwhile db.total_changes < 9: pass",
            "while not stop.wait(1): #<\n lists.get(k).append(1)\nwhile len(lists[k]) < 9: pass",
            "while not stop.wait(1): #<\n open('a', 'a').write(b)\nwhile len(open('a').read()) < 9: pass",
            "while time.strftime('%H') != '03': sleep(1) #<",
            "def left(): yield 1\nrest = left()\nwhile any(rest): sleep(1) #<",
            "class A:\n def __len__(self): return time() < 9\nclass B(A):\n def drain(self):\n  while len(self): sleep(1) #<",
            "def fill(out):\n while not stop.wait(1): #<\n  out.append(1)\nThread(target=fill, args=(rows,))\nwhile len(rows) < 9: pass",
            "def reap(table): del table[k]\nwhile not stop.wait(1): #<\n reap(live)\nwhile live: pass",
            "while not stop.wait(1): #<\n rows.append(1)\ndef size(of): return len(of)\nwhile True:\n n = size(rows)\n if n > 9: break",
            "class A:\n def __init__(self, given): self.out = given\n def run(self):\n  while not stop.wait(1): #<\n   self.out[k] += 1\nA(rows)\nwhile rows[j]: pass",
            "while not stop.wait(1): #<\n log.flush()\nwhile getsize(p) == 0: pass",
            "class A:\n def __bool__(self): return time() < self.end\ncooling = A()\nwhile cooling: sleep(1) #<",
            "class A:\n @property\n def up(self): return time() > 9\ndef f(a):\n while not getattr(a, name): sleep(1) #<\nf(A())",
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
            "alive, done = top / 'a', top / 'b'\nwhile True:\n sleep(1) #<\n alive.touch()\nwhile not done.exists(): pass",
            "while not stop.wait(1): #<\n json.dump(state, out)\nwhile state[k] < 9: pass",
            "def note(out):\n while not stop.wait(1): #<\n  out.append(step)\nThread(target=note, args=(seen,))\nwhile step < 9: pass",
            "while True:\n sleep(1) #<\n n += 1\n if n % 9 == 0:\n  gc.collect()",
            "while True:\n sleep(1) #<\n alive.write_text(str(time()))\nwhile len(listdir()) < 9: pass",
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

proptest::proptest! {
    #[test]
    fn any_statements_can_be_read(
        source in concat!(
            r"( {0,3}(while |for a in |if |elif |else|try|except|def a|with |raise |@property|continue|break|del |a = )?",
            r"(a|é|self\.|sleep\(|open\(|exit\(|\.get\(|\.acquire\(|lambda|f'\{|[()\[\],:=+%9 ]){0,6}:?\n){1,12}",
        ),
        flags: [bool; 3],
    ) {
        let outline = Outline::parse(&source);
        for (index, statement) in outline.statements.iter().enumerate() {
            crate::python::locks::held(&outline, statement.line);
            crate::python::locks::wanted(&outline, statement.line);
            let ([is_receiving, is_direct, is_users], trusts_callbacks) = (flags, passes_only_looks(&outline, statement));
            let circumstances = Circumstances { is_receiving, is_direct, is_users, trusts_callbacks, arguments: &|_| None };
            let Some(header) = around(&outline, index) else { continue };
            let found = Loop::new(&outline, header, circumstances);
            proptest::prop_assert!(found.holds(index));
            proptest::prop_assert!(found.shape() == Advancing || is_open_ended(&outline.statements[header]));
        }
    }
}
