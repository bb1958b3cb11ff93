"""Generated street scenes, and the whole job run on them."""
