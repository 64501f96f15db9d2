"""What users depend on stays as it is, and each part of it is documented, tested and used."""

import re

import interface
import sections
from support.command import REPOSITORY, CommandTest

PRESENT = interface.interface()
FUNCTIONS = re.findall(r"^function (dn_\w+)", "\n".join(PRESENT), re.MULTILINE)


def text_of(folder, *patterns):
    paths = [path for pattern in patterns for path in (REPOSITORY / folder).rglob(pattern)]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths if path.name != "_api.py")


def missing_from(text, names):
    return [name for name in names if not re.search(rf"(?<!\w){name}\b", text)]


class Interface(CommandTest):
    def test_nothing_is_gone_or_changed(self):
        self.assertEqual([line for line in interface.RECORD.read_text().splitlines() if line not in PRESENT], [])

    def test_all_that_is_new_is_on_record(self):
        recorded = interface.RECORD.read_text().splitlines()
        self.assertEqual([line for line in PRESENT if line not in recorded], [], interface.__doc__)

    def test_the_list_has_all_that_help_shows_and_the_docs_explain_it(self):
        shown = self.darknet("help")[0]
        commands = re.findall(r"^  ([a-z][a-z_ ]*[a-z])", shown, re.MULTILINE)
        flags = re.findall(r"^  (-\w+)", shown, re.MULTILINE)
        self.assertGreater(min(len(commands), len(flags)), 30)
        self.assertEqual(missing_from("\n".join(PRESENT), commands + flags), [])
        self.assertEqual(missing_from(text_of("docs", "*.md").lower(), commands + flags), [])

    def test_every_function_is_tested(self):
        self.assertEqual(missing_from(text_of("tests", "*.c", "*.py"), FUNCTIONS), [])

    def test_every_function_has_a_user(self):
        """Legacy is one, as it is written on the public API alone."""
        legacy = next(section.code for section in sections.sections_of("darknet.h") if section.name == "Legacy")
        self.assertEqual(missing_from(text_of("examples", "*.c", "*.cpp", "*.h", "*.py") + legacy, FUNCTIONS), [])

    def test_a_call_that_can_fail_takes_its_error_last(self):
        for line in PRESENT:
            self.assertEqual(line.endswith("gives dn_status"), "dn_error *)" in line, line)
