"""Sources of images in, random-access examples out; scenes, sampling and augmentation."""
