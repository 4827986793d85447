"""Keep a message from advising a flag that the running command lacks.

The library words its errors and notes once for all commands. So each way out that takes a flag is
a sentence of its own, which is left out where it cannot be followed.
"""

import re
from collections.abc import Collection

_FLAG = re.compile(r"(?<![^\s(`])--[a-z][a-z-]*")
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*\"""")  # the user's own names and cells
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?]) (?=[A-Z])")


def without_foreign_advice(message: str, flags: Collection[str]) -> str:
    """Return the message without the sentences that name another flag. The first always stays."""
    cause, *sentences = _BETWEEN_SENTENCES.split(message)
    kept = [cause]
    follows_a_gap = False
    for sentence in sentences:
        is_foreign = _is_foreign(sentence, flags)
        if not is_foreign and follows_a_gap and sentence.startswith("Or "):
            sentence = sentence[3].upper() + sentence[4:]
        kept += [] if is_foreign else [sentence]
        follows_a_gap = is_foreign
    return " ".join(kept)


def _is_foreign(sentence: str, flags: Collection[str]) -> bool:
    names_its_command = "demur " in sentence
    named = _FLAG.findall(_QUOTED.sub("", sentence))
    return not names_its_command and not all(flag in flags for flag in named)
