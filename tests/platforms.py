"""platforms.py [NAME...] builds the core tests for other platforms, and runs them. `make test-platforms` calls it.

A platform whose tools are not installed is skipped, and its Debian packages are named.
"""

import base64
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build"))
STB = os.environ.get("STB", "/usr/include/stb")
STRICT = "-Wall -Wextra -Werror -Wno-unused-function"
MINGW = "x86_64-w64-mingw32-gcc"
# Files of tests: "inference/tiles" stands for tests/inference/test_tiles.c.
IN_MEMORY = "inference/detection inference/tiles inference/tracking"
CORE = (
    f"{IN_MEMORY} inference/convolution inference/layers inference/definitions inference/network formats/cfg "
    "inference/onnx_results formats/weights formats/paths formats/data_files images/images training/losses "
    "training/checkpoints"
)
ENVIRONMENT = {
    **os.environ,
    "LC_ALL": "C.UTF-8",
    "WINEDEBUG": "-all",
    "WINEPREFIX": str((BUILD / "platforms/wine").resolve()),
}


class Failure(Exception):
    pass


def run(command: str) -> str:
    done = subprocess.run(
        shlex.split(command), capture_output=True, text=True, errors="replace", env=ENVIRONMENT, check=False
    )
    if done.returncode:
        lines = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith("skip ")]
        raise Failure("\n".join([f"{command}: status {done.returncode}", *lines[-30:]]))
    return done.stdout


def tested(compiler: str, runner: str = "", tests: str = CORE, output: str = "tests") -> Callable[[Path], str]:
    """`output` is the program's name, and any flags for the linker."""

    def check(folder: Path) -> str:
        sources = [str(path) for path in Path("tests/support").glob("*.c")]
        sources += [f"tests/{name.replace('/', '/test_')}.c" for name in tests.split()]
        flags = f"{compiler} {STRICT} -Wno-format -I. -isystem {STB}"
        run(f"{flags} -Wformat -O2 -c examples/libdarknet.c -o {folder}/libdarknet.o")
        paths = " ".join(sources)
        run(f"{flags} -O1 {paths} {folder}/libdarknet.o -lm -o {folder}/{output}")
        return run(f"{runner} {folder}/{output.split()[0]}").splitlines()[-1]

    return check


def windows(folder: Path) -> str:
    """The core tests, and then the command, on an image whose name is in no one code page."""
    counts = tested(f"{MINGW} -static -pthread", "wine", f"{CORE} threads/inference", "tests.exe")(folder)
    run(f"make --silent BUILD={folder} STB={STB} {folder}/cli/builtin.c {folder}/cli/cfgs.c {folder}/cli/page.c")
    run(f"x86_64-w64-mingw32-windres -I examples/cli examples/cli/windows.rc {folder}/windows.o")
    sources = " ".join(map(str, [*Path("examples/cli").rglob("*.c"), *folder.glob("cli/*.c"), *folder.glob("*.o")]))
    run(f"{MINGW} -static -std=c11 {STRICT} -I. -isystem {STB} {sources} -o {folder}/darknet.exe")
    command, images = f"wine {folder}/darknet.exe", folder / "犬é"
    images.mkdir(exist_ok=True)
    for name in "ab":
        shutil.copy("docs/demo.jpg", images / f"{name}.jpg")
        (images / f"{name}.txt").write_text("0 .4 .5 .7 1\n")
    if "person:" not in run(f"{command} detect {images}/a.jpg -out {folder}/drawn.jpg"):
        raise Failure("the command finds nobody")
    project = folder / "project"
    shutil.rmtree(project, ignore_errors=True)
    run(f"{command} init {images} -out {project} -iterations 2 -width 96 -height 96")
    run(f"{command} detector train {project}/obj.data {project}/obj.cfg -chart {project}/chart.png")
    if not (project / "backup/obj_final.weights").exists():
        raise Failure("the command saves no weights")
    return counts


def hosts_flags(folder: Path) -> str:
    for compiler in "cc -O0", "cc -O3 -ffast-math", "c++ -O1 -x c++":
        run(f"{compiler} {STRICT} -I. -isystem {STB} examples/detect.c -lm -o {folder}/detect")
        found = run(f"{folder}/detect cfg/builtin.cfg cfg/builtin.weights docs/demo.jpg")
        if not re.search(r"class 0: [78]\d%, centre 1[45]\d, 16\d,", found):
            raise Failure(f"with {compiler}, detect prints: {found}")
    return "each build finds the person"


def microcontroller(folder: Path) -> str:
    """Only compiled. It may call for memory, strings and mathematics, but for nothing that takes a system."""
    run(
        f"clang --target=thumbv7em-none-eabihf -mcpu=cortex-m7 -isystem /usr/include/newlib -Os {STRICT} "
        f"-DDARKNET_NO_STDIO -DDARKNET_IMPLEMENTATION -x c -c darknet.h -o {folder}/darknet.o"
    )
    needed = run(f"nm --undefined-only --just-symbols {folder}/darknet.o").split()
    system = (
        r"f(open|close|read|write|seek|tell|flush|printf|puts|sync)|open|close|re(move|name)|sysconf|.*(time|thread).*"
    )
    if "malloc" not in needed or any(re.fullmatch(system, name) for name in needed):
        raise Failure(f"it needs {' '.join(needed)}")
    return "compiled"


# Drops a broken file and then the photograph on the page, and writes what it says and shows to the console.
VISIT = """<script>
async function drop(bytes, name) {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([bytes], name));
  output.value = "";
  dispatchEvent(new DragEvent("drop", { dataTransfer }));
  while (!output.value) await new Promise(resume => setTimeout(resume, 20));
  return `${output.value} hidden=${canvas.hidden}`;
}
addEventListener("load", async () => {
  const photo = Uint8Array.from(atob("%s"), letter => letter.charCodeAt(0));
  console.log(`REPORT ${await drop("junk", "bad.jpg")} | ${await drop(photo, "photo.jpg")}`);
});
</script>"""


def browser(folder: Path) -> str:
    run(f"make --silent BUILD={BUILD} STB={STB} WEB={folder} web")
    page = folder / "visit.html"
    photo = base64.b64encode(Path("docs/demo.jpg").read_bytes()).decode()
    page.write_text((folder / "index.html").read_text() + VISIT % photo)
    flags = "--headless --no-sandbox --disable-background-networking --enable-logging=stderr"
    flags += f" --user-data-dir={folder}/profile"
    command = ["timeout", "60", "chromium", *flags.split(), page.resolve().as_uri()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as chromium:
        report = next((line for line in chromium.stderr or [] if "REPORT" in line), "")
        chromium.terminate()
    if not re.search(r"bad\.jpg: .* hidden=true \| Found [234] objects\. hidden=false", report):
        raise Failure(f"the page says: {report or 'nothing'}")
    return "the page finds the objects"


@dataclass
class Platform:
    needs: str  # programs, or paths
    packages: str
    check: Callable[[Path], str]


PLATFORMS = {
    "windows": Platform(f"{MINGW} wine", "gcc-mingw-w64-x86-64-win32 wine wine64", windows),
    "arm64": Platform(
        "aarch64-linux-gnu-gcc qemu-aarch64",
        "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user",
        tested("aarch64-linux-gnu-gcc -static -pthread", "qemu-aarch64"),
    ),
    "arm32": Platform(
        "arm-linux-gnueabihf-gcc qemu-arm",
        "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross qemu-user",
        tested("arm-linux-gnueabihf-gcc -static -pthread", "qemu-arm"),
    ),
    "x86": Platform(
        "i686-linux-gnu-gcc qemu-i386",
        "gcc-i686-linux-gnu libc6-dev-i386-cross qemu-user",
        tested("i686-linux-gnu-gcc -msse2 -mfpmath=sse -static -pthread", "qemu-i386"),
    ),
    "musl": Platform("musl-gcc", "musl-tools", tested("musl-gcc -static -pthread", tests=f"{CORE} threads/inference")),
    "tcc": Platform("tcc", "tcc", tested("tcc -DSTBI_NO_SIMD")),
    "wasm": Platform(
        "emcc node",
        "emscripten",
        tested(
            "emcc -msimd128", "node", output="tests.js -sNODERAWFS -sALLOW_MEMORY_GROWTH -sSINGLE_FILE -sEXIT_RUNTIME"
        ),
    ),
    "no-threads": Platform("cc", "gcc", tested("cc -DDARKNET_NO_THREADS")),
    "no-stdio": Platform("cc", "gcc", tested("cc -DDARKNET_NO_STDIO", tests=IN_MEMORY)),
    "flags": Platform("cc c++", "gcc g++", hosts_flags),
    "cortex-m": Platform("clang /usr/include/newlib", "clang libnewlib-dev", microcontroller),
    "browser": Platform("emcc chromium", "emscripten chromium", browser),
}


def attempt(name: str) -> str:
    platform, folder = PLATFORMS[name], BUILD / "platforms" / name
    if not all(shutil.which(need) or Path(need).is_dir() for need in platform.needs.split()):
        return f"skip {name}: install {platform.packages}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return f"ok   {name}: {platform.check(folder)}"
    except Failure as failure:
        return f"FAIL {name}: {failure}"


def main() -> int:
    names = sys.argv[1:] or list(PLATFORMS)
    if not set(names) <= set(PLATFORMS):
        sys.exit(f"the platforms are: {' '.join(PLATFORMS)}")
    outcomes = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for line in pool.map(attempt, names):
            print(line, flush=True)
            outcomes.append(line[:4].strip())
    print(f"{outcomes.count('ok')} passed, {outcomes.count('FAIL')} failed, {outcomes.count('skip')} skipped")
    return "FAIL" in outcomes


if __name__ == "__main__":
    sys.exit(main())
