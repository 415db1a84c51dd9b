"""Volume, score and feature drift: the checks that need no labels. docs/methods.md has the rule."""
