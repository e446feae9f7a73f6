"""Relations between columns that hold in every real row, for generated and imputed cells."""
