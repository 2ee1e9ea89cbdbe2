"""Checks that any call which a model takes would be taken by the real library. Neither is imported.

python3 signatures.py mori PATH/TO/mori
python3 signatures.py deep_ep PATH/TO/deep_ep
"""

import ast
import sys
from pathlib import Path

# Each file of a model, and where the real package may have the same things.
FILES = {
    "mori": {"mori/ops.py": ["ops/dispatch_combine.py"], "mori/shmem.py": ["shmem/api.py"]},
    "deep_ep": {"deep_ep.py": ["buffers/legacy.py", "buffer.py"]},
}
# These are the models' own, or are in the real package's compiled part.
UNCHECKED = ("deliver", "Config.")


def signatures(path):
    """For each function, method and data class: its positional parameters, all its parameters, the required ones."""
    found = {}
    for node in ast.parse(path.read_text()).body:
        is_class = isinstance(node, ast.ClassDef)
        for member in node.body if is_class else [node]:
            if isinstance(member, ast.FunctionDef) and (member.name == "__init__" or member.name[0] != "_"):
                given = member.args
                positional = [argument.arg for argument in given.args]
                required = positional[: len(positional) - len(given.defaults)]
                required += [argument.arg for argument, usual in zip(given.kwonlyargs, given.kw_defaults) if not usual]
                names = {*positional, *(argument.arg for argument in given.kwonlyargs)}
                found[f"{node.name}.{member.name}" if is_class else member.name] = (positional, names, set(required))
        if fields := [field for field in node.body if isinstance(field, ast.AnnAssign)] if is_class else []:
            # The adapter names every field, so their order does not matter.
            required = {field.target.id for field in fields if not field.value}
            found[node.name] = ([], {field.target.id for field in fields}, required)
    return found


def main(package, folder):
    checked, problems = 0, []
    for model, places in FILES[package].items():
        paths = [path for place in places if (path := Path(folder, place)).exists()]
        if not paths:
            sys.exit(f"{folder} has no {places[0]}")
        real = signatures(paths[0])
        for name, (positional, names, required) in signatures(Path(__file__).parent / model).items():
            if name.startswith(UNCHECKED):
                continue
            checked += 1
            if name not in real:
                problems.append(f"{name} does not exist")
            elif real[name][0][: len(positional)] != positional or names - real[name][1] or real[name][2] - required:
                problems.append(f"{name} takes {real[name][0] or sorted(real[name][1])}, not {sorted(names)}")
    print("\n".join(problems) or f"{checked} signatures agree")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main(*sys.argv[1:])
