import re

from tests.helpers import ROOT

BRITISH_WORDS = "(?:un)?labell(?:ed|ing)|colours?|centres?|neighbours?|metres?|optimiser|storeys?"
# A word of a sentence follows another word. Stored names are quoted, or are identifiers.
BRITISH_PROSE = re.compile(rf"\w (?:{BRITISH_WORDS})[ .,\"]")


def test_messages_and_comments_use_american_spelling():
    sources = [path.read_text("utf-8") for path in ROOT.glob("deep_gcns_tf/**/*.py")]
    assert sources and not BRITISH_PROSE.findall("\n".join(sources))
