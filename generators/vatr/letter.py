"""An alias of `write_page`, for programs that import it from this module."""

from inkmill.generators.document import write_page

__all__ = ["write_page"]
