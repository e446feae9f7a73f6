"""What image classification and generation share."""
