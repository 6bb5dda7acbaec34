"""Labels that augmentation derives from demonstrations."""
