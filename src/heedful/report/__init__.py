"""Plain arrays and frames to self-contained HTML, SVG and PNG."""
