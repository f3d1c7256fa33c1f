import pkgutil
import re

from docs import generate_supported as page
from srcad.rules import table

TEXT = page.PAGE.read_text(encoding="utf-8")


def listed_by_section():
    for section in re.split(r"^## ", TEXT, flags=re.MULTILINE)[2:]:
        title, lists = section.split("\n")[0], section[section.index("###") :]
        for name in re.findall(r"`([\w.]+)`", lists):
            yield title, name


def installed(name):
    for candidate in (name, f"builtins.{name}"):
        try:
            return pkgutil.resolve_name(candidate)
        except (AttributeError, ImportError):
            continue
    return None


def test_each_listed_function_has_that_kind_of_entry():
    entries = {
        (title, name): table.builtin(f)
        for title, name in listed_by_section()
        if (f := installed(name))
    }
    assert len(entries) > 400
    wrong = [name for (title, name), e in entries.items() if not e or page.section_of(e) != title]
    assert wrong == []


def test_page_is_current():
    """Other versions of the libraries have a few functions more or less."""
    if page.versions() in TEXT:
        assert page.render() == TEXT, "run python docs/generate_supported.py"
    listed = {name for _, name in listed_by_section()}
    missing = [names[0] for names in page.listed_names().values() if names[0] not in listed]
    assert len(missing) < len(listed) / 20, missing
