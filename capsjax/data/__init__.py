"""Sources of images in, one in-memory `Dataset` out; batches and augmentation."""
