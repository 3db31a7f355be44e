"""The default recipe: depth labels from multi-view geometry."""
