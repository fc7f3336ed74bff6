"""Unicode text processing: grapheme segmentation, label normalisation, text direction and text files."""

from inkmill.shards.text.direction import add_mirrored_forms, get_visual_graphemes, has_rtl
from inkmill.shards.text.segmentation import (
    canonicalise_label,
    count_graphemes,
    format_graphemes,
    join_words,
    normalise_text,
    split_graphemes,
    split_syllables,
    split_words,
)
from inkmill.shards.text.textfile import read_text
from inkmill.shards.text.unicode import (
    get_category,
    get_script,
    is_alphanumeric,
    is_dependent,
    is_invisible,
    is_letter,
    is_mark,
    is_uppercase,
)
