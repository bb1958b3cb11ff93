"""Copy-paste, and the flips, scaling and crops of training."""
