"""Copy-paste, and the flips, scaling and crops of training."""

from roaddata.augment.paste import CopyPaste, copypaste
from roaddata.augment.rules import Rules

__all__ = ["CopyPaste", "Rules", "copypaste"]
