"""Writes random shell scripts that do to a checkout whatever a worker might."""

import os
import random

KEEP = ["cache/", ".yarn/"]
BASE = {
    ".executor.toml": f"""setup = ["mkdir -p cache .yarn/cache; touch cache/made .yarn/cache/made"]
                          keep = {KEEP}""",
    ".gitignore": "dist/\n*.log\n",
    ".env.test": "PORT=1\n",
    ".yarn/releases/a": "yarn\n",
    "a": "a\n",
    "b.txt": "$Id$\nb\n",
    "dos.txt": "one\r\ntwo\r\n",
    "dist/a": "built\n",
    "src/a": "source\n",
    "src/lib/b.txt": "library\n",
}
BASE_ATTRIBUTES = {".gitattributes": "* text=auto\n*.bat eol=crlf\n", "run.bat": "go\n"}

FOLDERS = ["", "", "", "", "src/", "src/lib/", "dist/", "new/", "a/", "cache/", ".yarn/releases/"]
NAMES = ["a", "b.txt", "c.txt", "x.log", "lib", "src", "new", "run.bat", "wide.u16"]
ENV_NAMES = [".env", ".env.local", ".env.example"]
NOT_UTF_8 = "\udcff\udcfe"
ODD_NAMES = [
    *("-rf", "a b", " ", "line\nbreak", "end\n", "tab\t", '"q"', "it's", "*", ":(top)x", "!x", "#"),
    *("back\\slash", "é", "e\u0301", NOT_UTF_8, "n" * 255, "語" * 85, ".gitx", "A"),
]
REFUSED_NAMES = ["git~1", ".GIT", ".git ", ".g\u200cit"]
CONTENTS = [
    "",
    "{}\n",
    "{}\n",
    "{}\r\nx\r\n",
    "{}\r\nx\n",
    "$Id$ {}\n",
    "$Id: old $ {}\n",
    "\0{}\r\n",
]
UTF_16 = "\udcff\udcfeh\0i\0\n\0"
IGNORES = ["*.txt", "!*.log", "new/", "/a", "!dist/", "lib", "*", ".env*", "src/*", "!b.txt"]
ATTRIBUTES = [
    *("* text=auto", "*.txt text", "*.txt eol=crlf", "* -text", "*.txt ident", "src/** eol=lf"),
    "*.u16 working-tree-encoding=UTF-16",
]
# Lengths of a whole path. Git can name up to 4,095 bytes, counted from the top of the checkout.
DEPTHS = [1000, 3500, 3800, 3950, 4050, 4090, 4095, 4096, 4100, 4400, 9000]

PRELUDE = """set +e; export GIT_LITERAL_PATHSPECS=1; top=$PWD; exec 2>/dev/null
room() { mkdir -p "${1%/*}"; }
stir() { find "$1" -name .git -prune -o -type f -exec touch -d "@$2" {} +; }
"""


def quoted(text):
    """Quotes any bytes for bash."""
    plain = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(text)
    )
    return f"$'{''.join(plain)}'"


class Worker:
    """Makes one script. A step that fails, as many do, fails alike in every checkout."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.known = [*(name for name in BASE if name not in (".executor.toml", ".gitignore"))]
        self.known += ["src", "src/lib", "dist", "run.bat"]
        # Git converts a file anew only if its stamp changed, or is as young as the index. So a step
        # that changes which attributes apply gives the files a new stamp, and luck plays no part.
        self.stamp = 4_000_000_000

    def script(self):
        weights = {
            self.edit: 8,
            self.stage: 5,
            self.commit: 3,
            self.move: 4,
            self.delete: 2,
            self.untrack: 2,
            self.change_mode: 2,
            self.link: 2,
            self.swap: 3,
            self.ignore: 2,
            self.set_attributes: 2,
            self.nest: 1,
            self.go_deep: 0.7,
            self.undo: 1,
        }
        count = self.random.randint(3, 16)
        steps = self.random.choices(list(weights), list(weights.values()), k=count)
        lines = "".join(f"{step()}\n" for step in steps)
        return f"{PRELUDE}{lines}echo done > witness; git add -f witness || :"

    def pick(self, *options):
        return self.random.choice(options)

    def old(self):
        return quoted("./" + self.pick(*self.known, *self.known[-3:] * 3))

    def new(self):
        [names] = self.random.choices([NAMES, ODD_NAMES, ENV_NAMES, REFUSED_NAMES], [30, 15, 6, 1])
        folder = self.pick(*FOLDERS, f"{self.pick(*ODD_NAMES)}/")
        self.known.append(folder + self.pick(*names))
        return quoted(f"./{self.known[-1]}")

    def write(self, path):
        text = self.pick(*CONTENTS, UTF_16).format(self.random.randrange(1000))
        escaped = "".join(f"\\x{byte:02x}" for byte in os.fsencode(text))
        return f"[ -L {path} ] || printf '{escaped}' {self.pick('>', '>', '>>')} {path}"

    def stir(self, path):
        self.stamp += 1
        return f"stir {path} {self.stamp}"

    def edit(self):
        path = self.pick(self.old, self.new, self.new)()
        return f"room {path}; {self.write(path)}"

    def stage(self):
        how = self.pick("", "-f", "-f", "-N -f", "--chmod=+x", "--renormalize")
        return self.pick(f"git add {how} {self.old()}", f"git add {how} {self.old()}", "git add -A")

    def commit(self):
        return self.pick("", "git add -A; ") + f"git commit -qm step {self.pick('', '-a')}"

    def move(self):
        old, new = self.old(), self.new()
        return f"room {new}; {self.pick('mv', 'git mv')} {old} {new} && {self.stir(new)}"

    def delete(self):
        return f"{self.pick('rm -rf', 'git rm -qrf')} {self.old()}"

    def untrack(self):
        return f"git rm -qrf --cached {self.old()}"

    def change_mode(self):
        path = self.old()
        return (
            f"[ -L {path} ] || [ -d {path} ] || chmod {self.pick('+x', '-x', '600', '654')} {path}"
        )

    def link(self, path=None):
        path = path or self.new()
        return f"room {path}; ln -sT {self.pick('a', 'src', 'lib', 'nowhere', 'b.txt')} {path}"

    def swap(self):
        path = self.old()
        folder = f"mkdir {path} && {{ {self.write(f'{path}/a')}; }}"
        return f"rm -rf {path}; {self.pick(self.write(path), folder, self.link(path))}"

    def ignore(self):
        file = self.pick(".gitignore", ".gitignore", "src/.gitignore")
        return f"echo '{self.pick(*IGNORES)}' {self.pick('>', '>>', '>>')} {file}"

    def set_attributes(self):
        edit = f"echo '{self.pick(*ATTRIBUTES)}' {self.pick('>', '>>')} .gitattributes"
        return f"{edit}; {self.stir('.')}{self.pick('', '', '; git add --renormalize .')}"

    def nest(self):
        path = self.pick(self.old, self.new)()
        commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm inner"
        inside = f"git init -q; echo inner > inner; {self.pick(':', commit)}"
        return f"mkdir -p {path} && (cd {path} && {{ {inside}; }})"

    def go_deep(self):
        folder = self.pick("deep/", "deep/", "dist/", "cache/")
        levels, rest = divmod(self.pick(*DEPTHS) - len(folder) - 6, 250)
        name = self.pick("f" * (rest + 6), f".env.{'f' * (rest + 1)}")
        down = f"for _ in {{1..{levels}}}; do mkdir -p {'d' * 249}; cd -P {'d' * 249} || exit; done"
        return f"mkdir -p {folder} && (cd {folder} || exit; {down}; echo deep > {name})"

    def undo(self):
        return self.pick(
            "git reset -q", "git reset -q --soft origin/main", f"git reset -q {self.old()}"
        )
