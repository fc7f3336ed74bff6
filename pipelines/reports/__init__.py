"""Human-readable reports: HTML pages, Markdown tables and font specimen sheets."""
