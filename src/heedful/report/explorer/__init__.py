"""The attention explorer: one HTML file, with its scripts, styles and numbers inside."""
