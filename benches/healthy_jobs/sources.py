"""Prints a program that takes some seconds to compile."""

import sys

if sys.argv[1] == "c":
    for n in range(900):
        print(f"long f{n}(long *v, int k) {{ long s = 0; for (int i = 0; i < k; i++) s += v[i] % {n + 3}; return s; }}")
else:
    for n in range(120):
        print(f"fn f{n}(v: &mut [u64]) {{ v.sort_by_key(|x| x % {n + 3}); }}")
    calls = "".join(f"f{n}(&mut v);" for n in range(120))
    print(f'fn main() {{ let mut v = vec![1]; {calls} println!("{{v:?}}"); }}')
