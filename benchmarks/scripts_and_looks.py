"""Line speed with complex scripts, pens and manuscript looks, against the default. Needs Debian's fonts-noto-core."""

import tempfile
from pathlib import Path

from timing import INKMILL_EXECUTABLE, measure_command, print_table_header, print_table_row

LINE_COUNT = 20_000


def get_noto_option(name):
    return "--fonts", next(Path("/usr/share/fonts").rglob(f"Noto{name}-Regular.ttf"))


def main():
    cases = {
        "Default": (),
        "Arabic, with numbers": ("--language", "ar", *get_noto_option("NaskhArabic")),
        "Devanagari": ("--language", "hi", *get_noto_option("SansDevanagari")),
        "Syriac, from Unifont": ("--charset", "Syriac", "--fonts", "unifont"),
        "Coptic, from Unifont": ("--charset", "sahidic", "--fonts", "unifont", "--no-spaces"),
        "Mixed pens": ("--pen", "mixed"),
        "Manuscript, grey": ("--look", "manuscript"),
        "Manuscript, colour": ("--look", "manuscript", "--colour"),
        "Coptic manuscript, colour": (
            "--charset",
            "sahidic",
            "--fonts",
            "unifont",
            "--no-spaces",
            "--look",
            "manuscript",
            "--colour",
        ),
    }
    print_table_header("Lines", "Per second", "Share of the default", "Memory")
    default_seconds = None
    for name, options in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            cost = measure_command(
                INKMILL_EXECUTABLE, "make", directory, "--unit", "line", "--count", LINE_COUNT, *options
            )
        default_seconds = default_seconds or cost.seconds
        print_table_row(
            name,
            f"{LINE_COUNT / cost.seconds:,.0f}",
            f"{default_seconds / cost.seconds:.2f}",
            f"{cost.peak_megabytes:.0f} MB",
        )


if __name__ == "__main__":
    main()
