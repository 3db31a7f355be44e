"""The label set on disk: schema, directory layout and reader."""
