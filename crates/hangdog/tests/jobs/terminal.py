"""Types at a shell in a real terminal, in which `hangdog watch` runs a job. The argument is hangdog's path."""

import fcntl
import os
import pty
import struct
import sys
import termios

shell, terminal = pty.fork()
if shell == 0:
    os.execvpe("bash", ["bash", "--norc", "--noediting", "-i"], {**os.environ, "PS1": "shell> "})
screen, seen = "", 0


def expect(text):
    global screen, seen
    while text not in screen[seen:]:
        more = os.read(terminal, 4096).decode()
        screen += more
        print(more, end="", flush=True)
    seen = screen.index(text, seen) + len(text)


def type_and_expect(keys, text):
    os.write(terminal, keys.encode())
    expect(text)


job = os.path.join(os.path.dirname(__file__), "watched.py")
expect("shell> ")
type_and_expect(f"{sys.argv[1]} watch --patience 300ms -- python3 {job} talks\n", "terminal=True")
type_and_expect("one\n", "heard one")
type_and_expect("\x03", "interrupted")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 123, 0, 0))
expect("columns=123")
type_and_expect("\x1a", "Stopped")
expect("shell> ")
# In the background its reading stops it again.
type_and_expect("bg; wait %1; echo waited=$?\n", "waited=149")
expect("shell> ")
type_and_expect("fg\n", "talks")
type_and_expect("two\n", "heard two")
type_and_expect("debug\n", "(Pdb) ")
type_and_expect("p __import__('time').sleep(2) or 6 * 111\n", "666")
type_and_expect("continue\n", "shell> ")
type_and_expect("echo status=$?\n", "status=42")
