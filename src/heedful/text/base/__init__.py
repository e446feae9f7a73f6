"""What the text jobs share: training, decoding, explanations and reports."""
