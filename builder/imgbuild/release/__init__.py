"""The checks that an image must pass, and the tags that it earns by them."""
