"""Read function prototypes and enumerations out of preprocessed C headers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

QUALIFIERS = {"const", "volatile", "struct", "enum", "union", "__restrict", "__restrict__", "restrict"}
INTEGERS = {"unsigned", "signed", "char", "short", "int", "long"}


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: str  # its name in the wrapper, where the header's might be a macro or one of our own
    declaration: str
    kind: str  # as library.h lists them, or "3" for a dim3

    def words(self) -> list[str]:
        if self.kind == "3":
            return [f"{self.variable}.{axis}" for axis in "xyz"]
        return [f"{'BITS' if self.kind in 'fdx' else 'WORD'}({self.variable})"]

    def tagged_names(self) -> list[str]:
        return [f"u{self.name}.{axis}" for axis in "xyz"] if self.kind == "3" else [self.kind + self.name]


@dataclass(frozen=True)
class Prototype:
    name: str
    result: str
    parameters: list[Parameter]


def statements(text: str) -> Iterator[str]:
    """The top-level declarations, with attributes dropped and each body reduced to "{}"."""
    text = re.sub(r'^#.*|"(?:\\.|[^"\\\n])*"', "", text, flags=re.MULTILINE)
    text = re.sub(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|__extension__", " ", text)
    count = 1
    while count:
        text, count = re.subn(r"\{[^{}]*\}", "@", text)
    for statement in re.split(r";|(?<=\))\s*@", text):
        yield " ".join(statement.replace("@", " {} ").split())


def kind_of(type_text: str, typedefs: dict[str, str]) -> str:
    words = [word for word in re.findall(r"\w+|\*|\[", type_text) if word not in ("const", "volatile")]
    if re.fullmatch(r"const char ?\*", type_text.strip()):
        return "c"
    if "*" in words or "[" in words or words[0].startswith("CUdeviceptr"):
        return "p"
    if words[-1] == "dim3":
        return "3"
    if words[0] in ("struct", "union"):
        return "x"
    if words[0] in typedefs:
        return kind_of(typedefs[words[0]], typedefs)
    return "u" if "unsigned" in words else {"float": "f", "double": "d"}.get(words[0], "i")


def parameter_of(text: str, index: int, typedefs: dict[str, str]) -> Parameter:
    variable = f"a{index}"
    if pointer := re.fullmatch(r"(.*?\( ?\*) ?(\w*)( ?\).*)", text):
        return Parameter(pointer[2] or variable, variable, pointer[1] + variable + pointer[3], "p")
    head, bracket, tail = text.partition("[")
    named = re.fullmatch(r"(.*[ *])(\w+) ?", head)
    if named and named[2] not in INTEGERS | QUALIFIERS and set(re.findall(r"\w+", named[1])) - QUALIFIERS:
        head, name = named.groups()
    else:
        name = variable
    return Parameter(
        name, variable, f"{head.strip()} {variable}{bracket}{tail}", kind_of(head + bracket, typedefs)
    )


def parse(text: str, names: str) -> Iterator[Prototype]:
    """The external functions whose names match the pattern. Variadic ones cannot be forwarded."""
    typedefs: dict[str, str] = {}
    for statement in statements(text):
        if statement.startswith("typedef "):
            if pointer := re.match(r"[^(]*\( ?\* ?(\w+) ?\)", statement):
                typedefs[pointer[1]] = "void *"
            elif plain := re.fullmatch(r"typedef (.*?[ *])(\w+) ?(\[.*)?", statement):
                typedefs[plain[2]] = plain[1] + (plain[3] or "")
            continue
        found = re.fullmatch(
            rf"(?:extern )?(?P<result>[\w *]+?[ *])(?P<name>{names}) ?\((?P<list>.*)\)", statement
        )
        if found and "static" not in found["result"].split() and "..." not in found["list"]:
            texts = [each.strip() for each in re.findall(r"(?:[^,(]|\([^)]*\))+", found["list"])]
            parameters = [
                parameter_of(each, i, typedefs) for i, each in enumerate(texts) if each not in ("void", "")
            ]
            yield Prototype(found["name"], found["result"].strip(), parameters)


def enumerators(text: str, type_name: str) -> list[str]:
    """The names in the enumeration that this typedef stands for."""
    text = re.sub(r"__attribute__\s*\(\(.*?\)\)", " ", text)
    alias = re.search(rf"typedef\s+enum\s+(\w+)\s+{type_name}\s*;", text)
    pattern = (
        rf"enum\s+{alias[1]}\s*\{{([^}}]*)\}}" if alias else rf"enum[\s\w]*\{{([^}}]*)\}}\s*{type_name}\s*;"
    )
    body = re.search(pattern, text)
    return re.findall(r"(?:^|,)\s*(\w+)", body[1]) if body else []
