"""Translation: `heedful translate`, `heedful compare` and `Translator`."""
