"""Reads the two library files as sections, and holds each to what it says that it uses. Run alone, it lists them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BANNER = re.compile(r"^/\* == (.+?) =+\n(.*?)\*/", re.MULTILINE | re.DOTALL)
PROSE = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""", re.DOTALL)
DEFINITIONS = (
    r"^#define (\w+)",
    r"^(?:[A-Za-z_][^;(){}=\n]*?[ *&])?(\w+)\((?:[^;{}]|\{\})*?\)\s*\{",  # a function
    r"^[A-Za-z_][^;(){}=\n]*?[ *](\w+)(?:\[\w*\])* =",  # a constant
    r"^\} (\w+);",
    r"^typedef [^;{(]*?\b(\w+)(?:\[\w+\])*[;(]",
    r"^(?:struct|class|enum) (\w+)\s*\{",
    r"^DN__DEFINE_SORT\((\w+)",
)
ENUMERATION = re.compile(r"^(?:typedef )?enum\b[^{;]*\{(.*?)\}", re.MULTILINE | re.DOTALL)


@dataclass
class Section:
    name: str
    purpose: str
    uses: list[str]
    lines: int
    code: str  # without comments and strings

    def definitions(self) -> set[str]:
        code = re.sub(r"\b(DN__PRINTF|__launch_bounds__)\([^)]*\)\s", "", self.code)
        names = {name for pattern in DEFINITIONS for name in re.findall(pattern, code, re.MULTILINE)}
        return names | {
            item.split()[0] for body in ENUMERATION.findall(code) for item in body.split(",") if item.strip()
        }

    def mentions(self) -> set[str]:
        """Neither a guard nor a pointer to a struct needs what it names."""
        code = re.sub(r"^#(?:el)?if.*|\bstruct \w+ \*", "", self.code, flags=re.MULTILINE)
        return set(re.findall(r"(?<![.>\w])[A-Za-z_]\w*", code))


def sections_of(file: str) -> list[Section]:
    text = (ROOT / file).read_text(encoding="utf-8")
    banners = list(BANNER.finditer(text))
    sections = []
    for banner, end in zip(banners, [later.start() for later in banners[1:]] + [len(text)]):
        purpose, _, uses = " ".join(banner[2].replace("\n *", " ").split()).lstrip("* ").partition("Uses: ")
        body = text[banner.start() : end]
        code = PROSE.sub(lambda found: '""' if found[0][0] != "/" else "", body)
        sections.append(
            Section(banner[1], purpose, uses.rstrip(". ").split(", ") if uses else [], body.count("\n"), code)
        )
    return sections


def problems_of(sections: list[Section], is_private: str) -> list[str]:
    """A section may use those above it that it names, and all that they use. Only names that match count."""
    problems = []
    reach: dict[str, set[str]] = {"darknet.h": set()}
    homes: dict[str, list[str]] = {}
    for section in sections:
        for name in section.definitions():
            homes.setdefault(name, []).append(section.name)
    for section in sections:
        if len(section.purpose) < 20:
            problems.append(f"{section.name} does not open with what it is for")
        problems += [
            f"{section.name} names {used}, which is not above it" for used in section.uses if used not in reach
        ]
        reach[section.name] = {section.name}.union(*(reach.get(used, set()) for used in section.uses))
        problems += [
            f"{section.name} uses {name} of {homes[name][0]}"
            for name in sorted(section.mentions() & homes.keys())
            if re.match(is_private, name) and not reach[section.name] & set(homes[name])
        ]
    return problems


def header_problems() -> list[str]:
    """A kernel table includes its kernels, so they count as one. All that follows the declarations may use them."""
    included_by = {
        "Instruction sets": "Kernel table",
        "Vector vocabulary": "Kernel table",
        "Inference kernels": "Kernel table",
        "Low-precision vocabulary": "Low-precision kernel table",
        "Low-precision kernels": "Low-precision kernel table",
        "Training kernels": "Training kernel table",
    }
    by_name = {section.name: section for section in sections_of("darknet.h")}
    for kernels, table in included_by.items():
        by_name[table].code += by_name.pop(kernels).code
    sections = list(by_name.values())
    for section in sections:
        if section.name in ("API", "Legacy"):  # these need only the declarations of public names
            section.code = re.sub(r"\bdn_[a-z]\w*(?=\()", "", section.code)
    return problems_of(sections, r"(?i)dn_")


def cuda_problems() -> list[str]:
    """Its names have no prefix, so only those count that no local variable could have."""
    return problems_of(sections_of("darknet_cuda.cu"), r"[A-Z]\w|[a-z]+_[a-z_]+$")


if __name__ == "__main__":
    for file in "darknet.h", "darknet_cuda.cu":
        print(f"{file}:", ", ".join(f"{section.name} {section.lines}" for section in sections_of(file)))
    print(*header_problems(), *cuda_problems(), sep="\n")
